"""Grey JPEGs of the size of OCT scans, for machines and sizes that real data cannot serve.

    python -m benchmarks.made_up FOLDER COUNT [--classes 4]

Each has its own smooth background and grain, and its class is the height of a faint band.
"""

import argparse
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 512, 496
GRAIN = np.random.default_rng(0).integers(0, 24, (2 * HEIGHT, WIDTH), np.uint8)


def write_image(root: Path, num_classes: int, index: int) -> None:
    random, patient = np.random.default_rng(index), index // 4
    target = patient % num_classes
    coarse = random.integers(0, 180, (20, 20), np.uint8)
    coarse[2 + 4 * target : 4 + 4 * target] += 40
    pixels = np.asarray(Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))
    top = random.integers(HEIGHT)
    label = "ABCD"[target] * 3
    (root / label).mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels + GRAIN[top : top + HEIGHT]).save(root / label / f"{label}-{patient}-{index % 4}.jpeg")


def write_images(root: Path, count: int, num_classes: int = 4) -> Path:
    with Pool() as pool:
        pool.map(partial(write_image, root, num_classes), range(count), chunksize=100)
    return root


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("count", type=int)
    parser.add_argument("--classes", type=int, choices=[2, 3, 4], default=4)
    arguments = parser.parse_args()
    write_images(arguments.folder, arguments.count, arguments.classes)
