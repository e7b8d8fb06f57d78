"""Small data sets whose class is the place of a bright square."""

import numpy as np
from PIL import Image

from raytrain.training.examples import Splits

CORNERS = [(2, 2), (18, 18), (2, 18), (18, 2)]


def draw(target, random, contrast=60):
    pixels = random.normal(100, 40, (32, 32))
    top, left = CORNERS[target]
    pixels[top : top + 12, left : left + 12] += random.uniform(-0.2, 1) * contrast
    return pixels.clip(0, 255).astype(np.uint8)


def write_folders(root, classes=("CNV", "DME", "NORMAL"), patients=20):
    """Class folders with two images per patient, named as Kermany's are."""
    random = np.random.default_rng(0)
    for target, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for patient in range(1000 * target + 7000, 1000 * target + 7000 + patients):
            for number in (1, 2):
                Image.fromarray(draw(target, random)).save(root / name / f"{name}-{patient}-{number}.png")
    return root


def write_manifest(root, classes=("sick", "normal"), count=90):
    random = np.random.default_rng(1)
    (root / "scans").mkdir(parents=True)
    lines = ["path,label,patient,split"]
    for number in range(count):
        target, patient = number % len(classes), number // (2 * len(classes))
        Image.fromarray(draw(target, random, contrast=120)).save(root / "scans" / f"scan{number:03}.png")
        split = ("train", "val", "train", "test", "train")[patient % 5]
        lines.append(f"scans/scan{number:03}.png,{classes[target]},person{patient}-{target},{split}")
    (root / "manifest.csv").write_text("\n".join(lines) + "\n")
    return root / "manifest.csv"


def write_cache(path, count=100, num_classes=3, size=32):
    """A pixel cache with its splits: 60% train, 20% val and 20% test."""
    random, targets = np.random.default_rng(2), np.arange(count) % num_classes
    images = [Image.fromarray(draw(target, random, contrast=120)).resize((size, size)) for target in targets]
    np.save(path, np.stack(images)[..., None])
    rows = dict(
        zip(("train", "val", "test"), np.split(np.arange(count), [count * 3 // 5, count * 4 // 5]), strict=True)
    )
    return Splits(rows, targets, num_classes)
