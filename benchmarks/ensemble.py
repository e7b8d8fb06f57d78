"""One two-class ensemble as whole commands, side by side: raytrain, plain PyTorch, and that in bf16, channels-last.

    python -m benchmarks.ensemble DATA [--members NAME...] [--image-size 224] [--epochs 30 20 15]

Beyond the epochs, raytrain keeps its defaults, and the baselines have the paper's rates. The accuracy is the stack's.
"""

from functools import partial

import pandas as pd
import timm
from safetensors.torch import save_file

from benchmarks.side_by_side import compare, parser_for, run_baseline, run_raytrain, split_folders
from raytrain.models.pretrained import fetch_weights


def weights_file(name, scratch, is_random):
    if not is_random:
        return fetch_weights(name)
    save_file(timm.create_model(name).state_dict(), scratch / f"{name}.safetensors")
    return scratch / f"{name}.safetensors"


def run_all(arguments, seed, scratch):
    members = [
        {"name": name, "weights": str(weights_file(name, scratch, arguments.random_weights))}
        for name in arguments.members
    ]
    epochs = dict(zip(("head_epochs", "finetune_epochs", "stack_epochs"), arguments.epochs, strict=True))
    settings = {
        "seed": seed,
        "precision": arguments.precision,
        "data": {"image_size": arguments.image_size},
        "ensemble": {"members": members} | epochs,
    }
    timing, run = run_raytrain("ensemble", arguments.data, settings, scratch)
    yield "raytrain", timing, pd.read_csv(run / "metrics.csv").set_index(["model", "split"]).accuracy["stacked", "test"]

    folders = split_folders(run, arguments.data, scratch / "split")
    config = {"seed": seed, "image_size": arguments.image_size, "members": members, "epochs": arguments.epochs}
    for kind in arguments.baselines:
        yield kind, *run_baseline("ensemble_baseline", kind, folders, config, scratch / kind)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--members", nargs="+", default=["resnet18.tv_in1k", "resnet18.a1_in1k"])
    parser.add_argument("--image-size", type=int, default=112)
    parser.add_argument("--epochs", type=int, nargs=3, default=[30, 20, 15], help="head, fine-tuning and stack")
    parser.add_argument("--random-weights", action="store_true", help="where nothing can be downloaded")
    arguments = parser.parse_args()
    compare(partial(run_all, arguments), arguments.seeds)


if __name__ == "__main__":
    main()
