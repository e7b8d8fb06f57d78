"""Training images a second at 100×100 and batch 128, on one thread or on the GPU. Needs no Ray, MLflow or pydantic.

    python -m benchmarks.throughput [ARCHITECTURE...] [--precision fp32] [--processes 2]

The baselines get batches that are already decoded, so this compares the training steps alone.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context

import pandas as pd
import torch

from benchmarks.usual import DEVICE, Loop, usual_network
from raytrain.models.architectures import ARCHITECTURES, Shape
from raytrain.models.scratch import build_network
from raytrain.training.examples import Examples
from raytrain.training.hardware import Hardware, dedicate_process
from raytrain.training.loop import Learner
from raytrain.training.recipes import Recipe

SIZE, BATCH, CLASSES, RATE = 100, 128, 4, 1e-4
STEPS = 20 if DEVICE == "cuda" else 1
SECONDS = 0.5 if DEVICE == "cuda" else 5


def images_per_second(epoch: Callable[[], object]) -> float:
    """The fastest epoch after the first, of as many as fit in a few seconds."""
    epoch()
    times: list[float] = []
    while sum(times) < SECONDS:
        started = time.perf_counter()
        epoch()
        times.append(time.perf_counter() - started)
    return STEPS * BATCH / min(times)


def usual_speed(architecture: str, expert: bool) -> float:
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = True  # PyTorch's default
    loop, images = Loop(expert), torch.rand(BATCH, 3, SIZE, SIZE, pin_memory=DEVICE == "cuda")
    network = loop.place(usual_network(architecture, CLASSES, SIZE))
    batches, optimizer = [(images, torch.arange(BATCH) % CLASSES)] * STEPS, torch.optim.Adam(network.parameters(), RATE)
    return images_per_second(partial(loop.train, network, batches, optimizer))


def new_training(architecture: str, precision: str = "auto") -> tuple[Learner, Examples]:
    dedicate_process(threads=1)
    targets = torch.arange(STEPS * BATCH, device=DEVICE) % CLASSES
    pixels = torch.randint(256, (len(targets), SIZE, SIZE, 1), dtype=torch.uint8)
    model = build_network(architecture, Shape(CLASSES, 1, SIZE)).to(DEVICE)
    learner = Learner(model, Recipe(batch_size=BATCH), targets.bincount(), Hardware.choose(DEVICE, precision))
    return learner, Examples.held(pixels, targets)


def speed_of(learner: Learner, examples: Examples) -> float:
    return images_per_second(partial(learner.train_epoch, examples, RATE, 0))


def measure(architecture: str, precision: str) -> dict[str, float]:
    """raytrain goes last, since it changes the process's allocator."""
    speeds = {"plain": usual_speed(architecture, expert=False)}
    if Hardware.choose(DEVICE, precision).precision == "bf16":
        speeds["expert"] = usual_speed(architecture, expert=True)
    return speeds | {"raytrain": speed_of(*new_training(architecture, precision))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("architectures", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--precision", default="auto", help="raytrain's")
    parser.add_argument("--processes", type=int, default=1, help="networks timed at once, each on its own core")
    arguments = parser.parse_args()
    with get_context("spawn").Pool(arguments.processes, maxtasksperchild=1 if DEVICE == "cpu" else None) as pool:
        rows = pool.map(partial(measure, precision=arguments.precision), arguments.architectures, chunksize=1)
    table = pd.DataFrame(rows, index=arguments.architectures)
    gains = table.drop(columns="raytrain").rdiv(table.raytrain, axis=0).add_prefix("times_")
    print(table.join(gains).round(1).to_string())


if __name__ == "__main__":
    main()
