"""Time and peak memory of loading synthetic data sets of several sizes.

    python benchmarks/large_data.py [COUNT ...]

Images are 128-pixel grey JPEGs, four to a patient. One in 200 is a smaller copy of another patient's.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from raytrain.data import DataOptions, load_dataset

COPY_EVERY = 200


def make_images(root: Path, count: int) -> None:
    """Copies are in `train` and their originals in `test`, so each one that is found is dropped."""
    random = np.random.default_rng(0)
    image = Image.new("L", (1, 1))
    for index in range(count):
        patient = index // 4
        label = ("CNV", "DME", "DRUSEN", "NORMAL")[patient % 4]
        if index % COPY_EVERY == 20:
            image = image.resize((96, 96))
        else:
            image = Image.fromarray(random.integers(0, 256, (20, 20), np.uint8)).resize((128, 128))
        folder = root / ("test" if index % COPY_EVERY < 20 else "train") / label
        folder.mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{label}-{patient}-{index % 4}.jpeg")


def measure(root: Path, state: str) -> str:
    start, cpu_start = time.perf_counter(), time.process_time()
    dataset = load_dataset(root, DataOptions(image_size=100), seed=0)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    count = len(dataset.table)
    return (
        f"| {count:,} | {state} | {seconds:.1f} | {cpu_seconds:.1f} | {peak_bytes / 1e6:,.0f} "
        f"| {dataset.pixels[100].stat().st_size / 1e6:,.0f} | {dataset.audit['near_copies']} of {count // COPY_EVERY} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    counts = parser.parse_args().counts
    print("| Images | Cache | Wall s | CPU s | Peak MB | Cache MB | Near-copies found |\n" + "|---" * 7 + "|")
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["RAYTRAIN_CACHE"] = f"{scratch}/cache"
            make_images(Path(scratch, "data"), count)
            for state in ("cold", "warm"):
                with multiprocessing.get_context("spawn").Pool(1) as pool:  # a new process has its own peak
                    print(pool.apply(measure, (Path(scratch, "data"), state)), flush=True)


if __name__ == "__main__":
    main()
