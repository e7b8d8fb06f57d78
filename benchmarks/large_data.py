"""Time and peak memory of loading synthetic data sets of several sizes.

    python benchmarks/large_data.py [COUNT ...]
    python benchmarks/large_data.py 2000 --image-size 1024 --limit-mb 1000

Images are 128-pixel grey JPEGs, four to a patient. One in 200 is a smaller copy of another patient's.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from functools import partial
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


def limit_memory(megabytes: int | None) -> None:
    """Linux then refuses allocations beyond this. It does not count pages of mapped files, which it can drop."""
    if megabytes:
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 10**6, megabytes * 10**6))


def read_shuffled(root: Path, size: int) -> str:
    import torch

    from raytrain.training.examples import Splits

    torch.set_num_threads(1)
    dataset = load_dataset(root, DataOptions(image_size=size), seed=0)
    splits = Splits({"all": np.arange(len(dataset.table))}, dataset.targets(), len(dataset.classes))
    examples = splits.examples("all", dataset.pixels[size], torch.device("cpu"))
    start = time.perf_counter()
    num_bytes = sum(examples.fetch(batch).numel() for batch in examples.shuffled(seed=0).split(32))
    return f"Read {num_bytes / 1e6:,.0f} MB in shuffled batches of 32 in {time.perf_counter() - start:.1f} s."


def measure(root: Path, size: int, state: str) -> str:
    start, cpu_start = time.perf_counter(), time.process_time()
    dataset = load_dataset(root, DataOptions(image_size=size), seed=0)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    count = len(dataset.table)
    return (
        f"| {count:,} | {state} | {seconds:.1f} | {cpu_seconds:.1f} | {peak_bytes / 1e6:,.0f} "
        f"| {dataset.pixels[size].stat().st_size / 1e6:,.0f} "
        f"| {dataset.audit['near_copies']} of {count // COPY_EVERY} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--image-size", type=int, default=100)
    parser.add_argument("--limit-mb", type=int, help="cap the memory that can be allocated, and also read batches")
    arguments = parser.parse_args()
    size = arguments.image_size
    new_process = partial(multiprocessing.get_context("spawn").Pool, 1, limit_memory, (arguments.limit_mb,))
    print("| Images | Cache | Wall s | CPU s | Peak MB | Cache MB | Near-copies found |\n" + "|---" * 7 + "|")
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["RAYTRAIN_CACHE"] = f"{scratch}/cache"
            make_images(Path(scratch, "data"), count)
            for state in ("cold", "warm"):
                with new_process() as pool:  # which has its own peak
                    print(pool.apply(measure, (Path(scratch, "data"), size, state)), flush=True)
            if arguments.limit_mb:
                with new_process() as pool:
                    print(pool.apply(read_shuffled, (Path(scratch, "data"), size)), flush=True)


if __name__ == "__main__":
    main()
