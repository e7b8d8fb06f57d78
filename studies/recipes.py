"""Fine-tune members under several recipes, cross-validated by patient inside a manifest's `train` and `val` rows.

    python -m studies.recipes MANIFEST FOLDER [--recipes NAME...] [--members NAME...] [--image-size 96]

FOLDER gets a file of logits for each training, and running it again continues. `studies.compare_recipes` reads them.
"""

import argparse
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch

from raytrain.config import load_settings
from raytrain.data import load_dataset
from raytrain.models.architectures import Shape
from raytrain.models.member import Member
from raytrain.models.pretrained import fetch_weights
from raytrain.training.examples import Examples, Splits
from raytrain.training.hardware import Hardware, dedicate_process
from raytrain.training.loop import compute_outputs, snapshot
from raytrain.training.recipes import cropping_size
from raytrain.training.two_stage import MemberImages, TwoStages
from raytrain.units import plan_members

PAPER = {"head_epochs": 30, "feature_views": 30, "finetune_epochs": 20, "finetune_learning_rate": 1e-4}
PAPER |= {"warmup_epochs": 0, "max_gradient_norm": None, "class_weights": "none"}
PAPER |= {"schedule": "plateau", "augmentation.min_crop_area": 0.08}
MILD = PAPER | {"feature_views": 5, "augmentation.min_crop_area": 0.6}
SHORT = MILD | {"head_epochs": 10, "feature_views": 2, "finetune_epochs": 6, "schedule": "cosine"}
FAST = SHORT | {"finetune_learning_rate": 3e-4}
DEFAULT = FAST | {"head_epochs": 30, "augmentation.min_crop_area": 0.9}
RECIPES = {
    "paper": PAPER,
    "mild": MILD,
    "short": SHORT,
    "short_3e-4": FAST,
    "short_1e-3": SHORT | {"finetune_learning_rate": 1e-3},
    "short_3e-4_wide": FAST | {"augmentation.min_crop_area": 0.25},
    "short_3e-4_whole": FAST | {"augmentation.min_crop_area": 0.9},
    "short_3e-4_head2": FAST | {"head_epochs": 2},
    "short_3e-4_long": FAST | {"finetune_epochs": 20},
    "default": DEFAULT | {"finetune_learning_rate": None},
    "default_3e-4": DEFAULT,
    "default_1e-4": DEFAULT | {"finetune_learning_rate": 1e-4},
    "default_wide": DEFAULT | {"augmentation.min_crop_area": 0.25},
    "default_long": DEFAULT | {"finetune_epochs": 20},
    "mild_cosine_3e-4": MILD | {"schedule": "cosine", "finetune_learning_rate": 3e-4},
}
MEMBERS = ["resnet18.tv_in1k", "densenet121.tv_in1k", "mobilenetv3_small_100.lamb_in1k"]
FOLDS = 3


def without_test_split(manifest, settings):
    table = pd.read_csv(manifest).query("split != 'test'").drop(columns="split")
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.to_csv(file.name, index=False)
        larger = cropping_size(settings.image_size)
        return load_dataset(file.name, settings.data, seed=settings.seed, extra_sizes=(larger,))


def mirrored(examples):
    return Examples(lambda positions: examples.fetch(positions).flip(2), examples.targets)


def train(member, dataset, metric):
    """Logits of the held-out images and their mirror images, under the best, the last and the averaged weights."""
    splits, size = Splits.of(dataset, member.fold), dataset.preprocessing.image_size
    pixels = dataset.pixels[size], dataset.pixels[cropping_size(size)]
    torch.manual_seed(member.seed)
    model = Member(member.architecture, Shape(2, 3, size), fetch_weights(member.architecture))
    images, hardware = MemberImages(splits, *pixels), Hardware.choose("cpu")
    training, started = TwoStages(model, member.recipe, images, metric, member.seed, hardware), time.process_time()
    mean = snapshot(model)
    while not training.is_over:
        training.advance()
        for name, tensor in model.state_dict().items():
            if 2 in training.histories and tensor.is_floating_point():
                mean[name].lerp_(tensor, 4 / (len(training.histories[2]) + 2))
    seconds, patients, tables = time.process_time() - started, dataset.table.group.factorize(sort=True)[0], []
    for name, weights in {"best": training.best, "last": snapshot(model), "averaged": mean}.items():
        model.load_state_dict(weights)
        for split, examples in training.plain.items():
            if split == "train" and name == "averaged":
                continue
            image, logits = splits.rows[split], {"logit": compute_outputs(model, examples, hardware)[:, 0]}
            if split != "train":
                logits["mirrored"] = compute_outputs(model, mirrored(examples), hardware)[:, 0]
            about = {"split": split, "image": image, "patient": patients[image], "target": examples.targets}
            tables.append(pd.DataFrame({"weights": name} | about | logits))
    return pd.concat(tables).assign(member=member.network, fold=member.fold, seconds=seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--members", nargs="+", default=MEMBERS)
    parser.add_argument("--image-size", type=int, default=96, help="give each size a folder of its own")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    dedicate_process(threads=1)
    data = {"image_size": arguments.image_size, "folds": FOLDS, "image_root": arguments.manifest.absolute().parent}
    for recipe in arguments.recipes:
        ensemble = RECIPES[recipe] | {"members": arguments.members}
        settings = load_settings("ensemble", {"data": data, "ensemble": ensemble})
        dataset = without_test_split(arguments.manifest, settings)
        for member in plan_members(settings):
            if not (path := arguments.folder / f"{recipe}-{member.id}.parquet").exists():
                train(member, dataset, settings.selection_metric).assign(recipe=recipe).to_parquet(path)


if __name__ == "__main__":
    main()
