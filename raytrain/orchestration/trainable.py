"""A grid trial as Ray Tune runs it: one step is one epoch."""

import math
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from ray import tune

from raytrain.combining import softmax
from raytrain.config.plan import PlannedTrial, unit_id
from raytrain.evaluation.scores import Predictions, score
from raytrain.files import redact, remove
from raytrain.orchestration.placement import check_reachable
from raytrain.orchestration.worker import (
    CheckpointTimer,
    Orders,
    assigned_threads,
    describe_failure,
    ends_the_run,
    read_checkpoint,
    take_hardware,
    write_checkpoint,
)
from raytrain.store.folder import outputs_table
from raytrain.store.lock import check_held
from raytrain.store.records import TrialRecord
from raytrain.training.trial import Outcome, Trial


class GridTrainable(tune.Trainable):
    """It trains on until the Stopper ends it, `max_epochs` is reached or the network dies."""

    def setup(self, config: dict[str, Any], orders: Orders, trials: Mapping[str, PlannedTrial]) -> None:  # type: ignore[override]
        self.orders, self.trials = orders, trials
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.results = train(self.trials[new_config["trial"]], self.orders)
        return True

    def step(self) -> dict[str, Any]:
        try:
            return next(self.results, {"done": True})
        except Exception as error:  # it would only recur in a retry; Tune retries when the process itself is lost
            if ends_the_run(error):
                return {"done": True, "fatal": error.with_traceback(None)}
            failure = describe_failure(error)
            if "CUDA error" in failure:  # it spoils the process for every later trial, so Tune must replace that
                raise
            return {"done": True, "failure": failure, "traceback": redact(traceback.format_exc())}


def train(planned: PlannedTrial, orders: Orders) -> Iterator[dict[str, Any]]:
    """A result for each epoch from the first: those before a checkpoint are replayed, for the Stopper to see."""
    folder, settings = orders.folder, orders.settings
    check_reachable(str(folder.path), orders.lock)
    checkpoint = folder.work / "checkpoints" / f"{planned.id}.pt"
    saved = [rule for rule in planned.rules if folder.has_record(unit_id(planned.cell, rule))]
    if len(saved) == len(planned.rules):
        return
    hardware = take_hardware(settings)
    if hardware.device.type == "cuda":
        torch.cuda.empty_cache()  # an earlier trial's blocks, which a neighbour on this card may need
    pixels = orders.pixels[settings.image_size].here()
    trial = Trial(planned.cell, planned.rules, settings.grid, orders.folds[planned.cell.fold], pixels, hardware, saved)
    if state := read_checkpoint(checkpoint):
        trial.resume(state)
    del state

    def result(epoch: int) -> dict[str, Any]:
        return vars(trial.history[epoch]) | {"initial_entropy": trial.history[0].entropy, "device": hardware.name}

    yield from map(result, range(1, len(trial.history)))
    timer = CheckpointTimer(orders)
    while not trial.is_over:
        finished = [_save(outcome, trial, orders) for outcome in trial.train_epoch()]
        if finished and not trial.watching:
            remove(checkpoint)
        elif trial.watching and timer.is_due(trial.history[-1].seconds):
            write_checkpoint(checkpoint, trial.state_dict())
        yield result(-1) | {"finished": finished, "done": trial.is_over}


def _save(outcome: Outcome, trial: Trial, orders: Orders) -> str:
    splits = orders.folds[trial.cell.fold]
    probabilities = {split: softmax(logits).astype(np.float32) for split, logits in outcome.logits.items()}
    scores = {
        f"{split}_{metric}": value
        for split, values in probabilities.items()
        for metric, value in score(splits.targets[splits.rows[split]], Predictions.most_likely(values)).items()
        if metric in ("accuracy", "balanced_accuracy", "auc") and math.isfinite(value)
    }
    record = TrialRecord(
        cell=trial.cell,
        rule_settings=outcome.rule.settings,
        status=outcome.status,
        stop_reason=outcome.stop_reason,
        selected_epoch=outcome.selected_epoch,
        images_seen=outcome.history[-1].epoch * len(trial.train),
        device=trial.hardware.name,
        precision=trial.hardware.precision,
        threads=assigned_threads(),
        scores=scores,
        history=list(outcome.history),
        averaged=outcome.is_average,
    )
    outputs = outputs_table(probabilities, splits.rows, [f"p_{name}" for name in orders.classes])
    check_held(orders.folder, orders.lock)
    orders.folder.save_unit(record, outputs, outcome.weights if outcome.status == "ok" else None)
    return record.id
