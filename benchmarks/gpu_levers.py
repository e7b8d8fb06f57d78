"""What each trick is worth on this GPU, in training images a second. Needs no Ray, MLflow or pydantic.

python -m benchmarks.gpu_levers [ARCHITECTURE...]
"""

import argparse
import time
from multiprocessing import get_context
from unittest.mock import patch

import pandas as pd
import torch

from benchmarks.throughput import RATE, new_training, speed_of
from raytrain.training import examples

SHARERS, SHARED_SECONDS = 4, 2


def in_turn(architecture, turn):
    """Each network compiles in a process of its own, and then they take turns on the card."""
    compiled, data = new_training(architecture)
    compiled.replica, compiled.uses_graphs = torch.compile(compiled.model, dynamic=False), False
    started = time.perf_counter()
    compiled.train_epoch(data.sample(compiled.batch_size, 0), RATE, 0)
    seconds, compiled.uses_graphs = time.perf_counter() - started, True
    turn.barrier.wait()
    with turn.lock:
        ordinary, _ = new_training(architecture)
        ordinary.uses_graphs = False
        with patch.object(examples, "RESIDENT_SHARE_OF_GPU", 0):
            on_host = new_training(architecture)
        return {
            "as shipped": speed_of(*new_training(architecture)),
            "no CUDA graphs": speed_of(ordinary, data),
            "pixels on the host": speed_of(*on_host),
            "torch.compile": speed_of(compiled, data),
            "seconds to compile": seconds,
        }


def sharing(architecture, turn):
    learner, data = new_training(architecture)
    learner.train_epoch(data, RATE, 0)
    turn.barrier.wait()
    started, seen = time.perf_counter(), 0
    while time.perf_counter() < started + SHARED_SECONDS:
        learner.train_epoch(data, RATE, 0)
        seen += len(data)
    return seen / (time.perf_counter() - started)


class Turns:
    def __init__(self, manager, processes):
        self.barrier, self.lock = manager.Barrier(processes, timeout=300), manager.Lock()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("architectures", nargs="*", default=["aoctnet", "resnet18"])
    names, context = parser.parse_args().architectures, get_context("spawn")
    with context.Manager() as manager, context.Pool(max(len(names), SHARERS)) as pool:
        turn = Turns(manager, len(names))
        table = pd.DataFrame(pool.starmap(in_turn, [(name, turn) for name in names], 1), index=names)
        turn = Turns(manager, SHARERS)
        table[f"{SHARERS} sharing the card"] = [
            sum(pool.starmap(sharing, [(name, turn)] * SHARERS, 1)) for name in names
        ]
    print(table.round().astype(int).T.to_string())


if __name__ == "__main__":
    main()
