"""predict, evaluate, --explain and export as whole commands, and predict beside a plain DataLoader loop.

    python -m benchmarks.inference CLASS_FOLDERS [--images 10000] [--only predict evaluate explain export]

A fifth of the grey images make a run, whose networks stay untrained: that costs the same. The others are repeated to
make up the numbers. Every command starts cold, except that the run's own images are in the pixel cache.
"""

import argparse
import os
import shutil
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save
from upath import UPath

from benchmarks.inference_baseline import IMAGE_SIZE
from benchmarks.timing import timed
from raytrain.config import load_settings
from raytrain.data import find_images, load_dataset
from raytrain.files import write_bytes
from raytrain.models.architectures import Shape
from raytrain.models.scratch import build_network
from raytrain.store import RunFolder
from raytrain.store.catalog import Catalog, Network
from raytrain.store.continuation import start

NETWORKS = ("aoctnet", "retinet", "resnet18")
PYTHON = {
    "predict": "raytrain.load_model(run, model).predict(images).to_csv(out)",
    "explain": "raytrain.load_model(run, model).explain(images, out)",
    "evaluate": "raytrain.evaluate(run, images, model, out=out)",
    "export": "raytrain.export(run, out, model)",
}
SUFFIXES = {"predict": ".csv", "export": ".onnx"}


def cases(count):
    """The verb, the model and the number of images."""
    yield from [("predict", "aoctnet", count), ("predict", "resnet18", count)]
    yield from [("evaluate", "aoctnet", count // 50), ("evaluate", "aoctnet", count)]
    yield from [("explain", "aoctnet", count // 1000), ("explain", "soft_vote", count // 50)]
    yield from [("export", "aoctnet", 0), ("export", "soft_vote", 0)]


def link_images(paths, count, root):
    """As class folders, with a few of each class at least."""
    by_class = {label: cycle(own) for label, own in pd.Series(paths).groupby([path.parent.name for path in paths])}
    for number, label in zip(range(max(count, 2 * len(by_class))), cycle(by_class)):
        path = next(by_class[label])
        (root / label).mkdir(parents=True, exist_ok=True)
        (root / label / f"{number:06}{path.suffix}").symlink_to(path)
    return root


def make_run(data, path):
    settings = load_settings("grid", {"data": {"image_size": IMAGE_SIZE, "channels": 1}})
    dataset = load_dataset(data, settings.data, seed=0)
    start(folder := RunFolder(UPath(path)), "grid", settings, dataset, data, "raytrain grid")
    pixels = torch.tensor(np.load(dataset.pixels[IMAGE_SIZE])[:64])
    torch.manual_seed(0)
    for name in NETWORKS:
        network = build_network(name, Shape(len(dataset.classes), 1, IMAGE_SIZE))
        torch.optim.swa_utils.update_bn([pixels], network)
        weights = {key: tensor.contiguous() for key, tensor in network.state_dict().items()}
        write_bytes(folder.weights_path(name), save(weights))
    networks = {name: Network("scratch", name, f"weights/{name}.safetensors") for name in NETWORKS}
    vote = {"soft_vote": {"members": list(NETWORKS)}}
    Catalog(list(dataset.classes), dataset.preprocessing, "soft_vote", networks, vote).write(folder.path)
    return path


def commands(verb, run, model, images, out):
    """By the way of asking, the words after `python`. `out(way)` is where that one writes."""
    words = {
        "predict": ["predict", run, images, "--out"],
        "explain": ["predict", run, images, "--explain"],
        "evaluate": ["evaluate", run, images, "--out"],
        "export": ["export", run, "--out"],
    }
    yield "command", ["-m", "raytrain", *words[verb], out("command"), "--model", model]
    code = f"import sys, raytrain; run, model, images, out = sys.argv[1:]; {PYTHON[verb]}"
    yield "python", ["-c", code, run, model, images, out("python")]
    if verb == "predict":
        baseline = ["-m", "benchmarks.inference_baseline", model, run / f"weights/{model}.safetensors", images]
        yield "plain loop", [*baseline, out("plain loop")]
        yield "expert loop", [*baseline, out("expert loop"), "--expert"]


def measure(verb, model, count, run, images, scratch):
    def out(way):
        return scratch / f"{verb}-{model}-{count}-{way}{SUFFIXES.get(verb, '')}"

    def probabilities(way):
        return pd.read_csv(out(way)).filter(regex="^p_").to_numpy()

    rows = []
    for way, words in commands(verb, run, model, images, out):
        with tempfile.TemporaryDirectory(dir=scratch) as cache:
            shutil.copytree(scratch / "cache", cache, dirs_exist_ok=True)
            timing = timed(*words, environment={"RAYTRAIN_CACHE": cache})
        row = {"verb": verb, "model": model, "images": count, "way": way}
        rows.append(row | {"seconds": round(timing.seconds, 1), "peak_gigabytes": round(timing.peak_gigabytes, 2)})
        print(*rows[-1].values(), file=sys.stderr)
        if verb == "predict":
            rows[-1]["differs_by"] = f"{np.abs(probabilities(way) - probabilities('command')).max():.0e}"
    return pd.DataFrame(rows).assign(times_as_long=lambda table: (table.seconds / table.seconds[0]).round(2))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--only", nargs="+", choices=list(PYTHON), default=list(PYTHON))
    arguments = parser.parse_args()
    paths, tables = list(find_images([arguments.data])), []
    own, others = paths[::5], [path for number, path in enumerate(paths) if number % 5]
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        os.environ["RAYTRAIN_CACHE"] = str(scratch / "cache")
        run = make_run(link_images(own, len(own), scratch / "own"), scratch / "run")
        for number, (verb, model, count) in enumerate(cases(arguments.images)):
            if verb in arguments.only:
                images = link_images(others, count, scratch / f"images-{number}")
                tables.append(measure(verb, model, count, run, images, scratch))
    print(pd.concat(tables).to_string(index=False, na_rep=""))


if __name__ == "__main__":
    main()
