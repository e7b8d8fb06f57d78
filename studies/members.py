"""Fine-tune members under several recipes on several data sets, cross-validated inside `train` and `val`.

    python -m studies.members FOLDER DATA... [--recipes NAME...] [--members NAME[=WEIGHTS]...] [--rare] [--processes 2]

FOLDER gets a file of logits for each training, and running it again continues. `studies.compare_members` reads them.
With --rare the smallest class stands against all others, and is thinned to 5% of the training and validation images.
"""

import argparse
import multiprocessing
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from raytrain.data import DataOptions, load_dataset
from raytrain.data.split.stratify import draw
from raytrain.models.architectures import Shape
from raytrain.models.member import Member
from raytrain.models.pretrained import fetch_weights
from raytrain.statistics.intervals import patient_numbers
from raytrain.training.examples import Splits
from raytrain.training.hardware import Hardware, dedicate_process
from raytrain.training.loop import compute_outputs
from raytrain.training.recipes import MemberRecipe, derive_seed
from raytrain.training.two_stage import MemberImages, TwoStages

PLAIN = {"warmup_epochs": 0, "max_gradient_norm": None, "layer_decay": 1, "class_weights": "none"}
RECIPES = {
    "plain_3e-4": PLAIN | {"finetune_learning_rate": 3e-4},
    "plain_1e-4": PLAIN | {"finetune_learning_rate": 1e-4},
    "unweighted": {"class_weights": "none"},
    "default": {"class_weights": "balanced"},
}
MEMBERS = ["vit_small_patch14_dinov2.lvd142m", "convnext_tiny.fb_in22k", "resnet18.tv_in1k"]
MEMBERS += ["mobilenetv3_large_100.ra_in1k"]
SIZES, FOLDS, RARE_SHARE, MOST_IMAGES = (98, 112), 3, 0.05, 400


def folds_of(dataset, is_rare):
    pool, targets = dataset.rows("train", "val"), dataset.targets()
    patients = patient_numbers(dataset.table.group.to_numpy())
    if is_rare:
        targets = (targets == np.bincount(targets[pool]).argmin()).astype(np.int64)

    def sides(rows, shares):
        return np.array(draw(targets[rows].astype(str).tolist(), patients[rows].tolist(), shares, seed=0))

    tested_in = sides(pool, {str(fold): 1 / FOLDS for fold in range(FOLDS)})
    for fold in range(FOLDS):
        rest = pool[tested_in != str(fold)]
        if is_rare:
            common, rare = rest[targets[rest] == 0], np.random.default_rng(fold).permutation(rest[targets[rest] == 1])
            rest = np.sort([*common, *rare[: round(len(common) * RARE_SHARE / (1 - RARE_SHARE))]])
        rest = np.sort(np.random.default_rng(fold).permutation(rest)[:MOST_IMAGES])
        side = sides(rest, {"train": 0.8, "val": 0.2})
        tested = np.random.default_rng(fold).permutation(pool[tested_in == str(fold)])
        rows = {"train": rest[side == "train"], "val": rest[side == "val"], "test": tested[:MOST_IMAGES]}
        yield (
            MemberImages(Splits(rows, targets, targets.max() + 1), *(dataset.pixels[size] for size in SIZES)),
            patients,
        )


def train(folder, task):
    """The held-out images' logits under the kept weights, and the outer fold's under each stage's last."""
    recipe, (data, fold, images, patients), member = task
    name, _, weights = member.partition("=")
    if (path := folder / f"{data}-{recipe}-{name}-{fold}.parquet").exists():
        return
    splits, seed = images.splits, derive_seed(name, fold)
    torch.manual_seed(seed)
    model = Member(name, Shape(splits.num_classes, 3, SIZES[0]), Path(weights) if weights else fetch_weights(name))
    hardware, settings = (
        Hardware.choose("cuda" if torch.cuda.is_available() else "cpu"),
        MemberRecipe(**RECIPES[recipe]),
    )
    training, logits = TwoStages(model, settings, images, "balanced_accuracy", seed, hardware), {}
    while not training.is_over:
        training.advance()
        if training.stop_reason(stage := max(training.histories)):
            logits[f"stage {stage}", "test"] = compute_outputs(model, training.plain["test"], hardware).numpy()
    kept = training.outcome()
    logits |= {("kept", split): values for split, values in kept.logits.items() if split != "train"}
    tables = [
        pd.DataFrame(values.astype(np.float16)).add_prefix("logit_").assign(weights=weights, split=split, image=rows)
        for (weights, split), values in logits.items()
        for rows in [splits.rows[split]]
    ]
    table = pd.concat(tables).assign(data=data, recipe=recipe, member=name, fold=fold, stage=kept.selected_stage)
    table.assign(target=splits.targets[table.image], patient=patients[table.image]).to_parquet(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--members", nargs="+", default=MEMBERS)
    parser.add_argument("--rare", action="store_true")
    parser.add_argument("--folds", type=int, nargs="+", default=range(FOLDS))
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    folds = []
    for data in arguments.data:
        dataset = load_dataset(data, DataOptions(image_size=SIZES[0]), seed=0, extra_sizes=SIZES[1:])
        name = (data if data.is_dir() else data.parent).name + "_rare" * arguments.rare
        own = list(folds_of(dataset, arguments.rare))
        folds += [(name, fold, *own[fold]) for fold in arguments.folds]
    with multiprocessing.get_context("spawn").Pool(arguments.processes, dedicate_process, (1,)) as pool:
        pool.map(partial(train, arguments.folder), product(arguments.recipes, folds, arguments.members), chunksize=1)


if __name__ == "__main__":
    main()
