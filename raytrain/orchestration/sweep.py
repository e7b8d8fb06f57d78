"""The grid's trials on Ray Tune, as the driver sees them."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import fields
from queue import SimpleQueue
from statistics import mean
from typing import Any

from ray import tune

from raytrain.config.plan import PlannedTrial, in_fold, plan_trials, rule_labels, unit_id
from raytrain.models.footprint import Footprint
from raytrain.orchestration.cluster import Cluster, cluster_for
from raytrain.orchestration.progress import Status
from raytrain.orchestration.session import Session
from raytrain.orchestration.stoppers import SharedStopper
from raytrain.orchestration.supervision import supervise
from raytrain.orchestration.trainable import GridTrainable
from raytrain.orchestration.worker import OUT_OF_GPU_MEMORY
from raytrain.stopping import Epoch
from raytrain.store.grid_results import Winners
from raytrain.store.records import TrialRecord
from raytrain.tracking import runs
from raytrain.training.recipes import Cell

logger = logging.getLogger(__name__)
ray_log = logging.getLogger("ray")

RETRIES = 5
"""After the loss of a worker or its node."""


def run_sweep(trials: Sequence[PlannedTrial], footprints: Mapping[str, Footprint], session: Session) -> None:
    with cluster_for(session) as cluster:
        supervise(Sweep(trials, footprints, session, cluster), session)


class _Relay(tune.Callback):
    """Passes results on at once, so that nothing of ours slows Tune's loop."""

    def __init__(self) -> None:
        self.events: SimpleQueue[tuple[str, dict[str, Any]]] = SimpleQueue()
        self.out_of_memory: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _Relay, ()  # a Tuner pickles its callbacks

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.events.put((trial.config["trial"], {"started": True}))

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Any, **info: Any) -> None:
        if result.get("failure") == OUT_OF_GPU_MEMORY:
            self.out_of_memory.append(trial.config["trial"])
        self.events.put((trial.config["trial"], result))

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.events.put((trial.config["trial"], {"lost": True}))

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.events.put((trial.config["trial"], {"ended": True}))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        failure = f"its worker was lost {RETRIES + 1} times, as happens when memory runs out or CUDA fails"
        self.events.put((trial.config["trial"], {"failure": failure, "ended": True}))


class Sweep:
    noun = "trials"

    def __init__(
        self, trials: Sequence[PlannedTrial], footprints: Mapping[str, Footprint], session: Session, cluster: Cluster
    ) -> None:
        self.session, self.cluster, grid = session, cluster, session.settings.grid
        self.work = {trial.id: footprints[trial.cell.architecture].work for trial in trials}
        self.trials = {trial.id: trial for trial in sorted(trials, key=lambda trial: -self.work[trial.id])}
        needs = {architecture: (footprint, grid.batch_size) for architecture, footprint in footprints.items()}
        by_architecture = cluster.requests(needs, planned=len(plan_trials(session.settings)))
        self.requests = {trial.id: by_architecture[trial.cell.architecture] for trial in trials}
        self.stopper = SharedStopper({trial.id: trial.rules for trial in trials})
        self.relay = _Relay()

        records = session.folder.records(TrialRecord)
        self.winners, self.recorded = Winners(session.folder, records.values(), spared=records), set(records)
        rules = [rule for trial in trials for rule in trial.rules]
        self.labels = rule_labels([*grid.stoppers, *(record.rule for record in records.values()), *rules])
        self.failures: dict[str, str] = {}
        self.running: dict[str, list[Epoch]] = {}
        self.epochs_taken: dict[str, int] = {}
        session.tracker.mirror(runs.parent_run(session.folder))

    def run(self) -> None:
        waiting = list(self.trials)
        while waiting and not self.stopper.is_cancelled:
            self._fit(waiting)
            waiting = []
            while self.relay.out_of_memory:
                trial = self.relay.out_of_memory.pop()
                if larger := self.requests[trial].with_more_gpu():
                    logger.warning(f"{trial} ran out of GPU memory. Trying it again with {larger}.")
                    self.requests[trial] = larger
                    waiting.append(trial)

    def _fit(self, trials: list[str]) -> None:
        bundles = {trial: self.requests[trial].resources for trial in trials}
        trainable = tune.with_resources(
            tune.with_parameters(GridTrainable, orders=self.cluster.orders, trials=self.trials),
            lambda config: tune.PlacementGroupFactory([bundles[config["trial"]]]),
        )
        with tempfile.TemporaryDirectory(prefix="raytrain-tune-", ignore_cleanup_errors=True) as scratch:
            tune.Tuner(
                trainable,
                param_space={"trial": tune.grid_search(trials)},
                tune_config=tune.TuneConfig(reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    stop=self.stopper,
                    callbacks=[self.relay],
                    verbose=0,
                    failure_config=tune.FailureConfig(max_failures=RETRIES),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()

    def cancel(self) -> None:
        self.stopper.is_cancelled = True

    def poll(self) -> Status:
        advanced = set()
        while not self.relay.events.empty():
            trial, event = self.relay.events.get()
            self._take(self.trials[trial], event)
            advanced.add(trial)
        for trial in sorted(advanced & set(self.running)):
            self._mirror_running(self.trials[trial], self.running[trial])
        return self._status()

    def _take(self, trial: PlannedTrial, event: dict[str, Any]) -> None:
        if "fatal" in event:
            raise event["fatal"]
        if "started" in event:
            self.running[trial.id] = [Epoch(0)]
            self.failures.pop(trial.id, None)
            self.epochs_taken.pop(trial.id, None)
        if "lost" in event:
            logger.warning(f"{trial.id} lost its worker, and will go on from its last checkpoint.")
            self.running.pop(trial.id, None)
        if "epoch" in event:
            self.cluster.note_device(event["device"], self.requests[trial.id])
            history = self.running.setdefault(trial.id, [Epoch(0)])
            history[0] = Epoch(0, entropy=event["initial_entropy"])
            history[event["epoch"] :] = [Epoch(**{signal.name: event[signal.name] for signal in fields(Epoch)})]
        for unit in event.get("finished", ()):
            record = self.session.folder.record(TrialRecord, unit)
            self.recorded.add(unit)
            self.winners.add(record)
            self.session.tracker.mirror(runs.finished_trial_run(record, self.labels[record.rule]))
        if "failure" in event:
            self.failures[trial.id] = event["failure"]
            logger.warning(f"{trial.id} failed: {event['failure']}")
            ray_log.error(event.get("traceback", event["failure"]))
        if "ended" in event:
            self.epochs_taken[trial.id] = len(self.running.pop(trial.id, [None])) - 1

    def _mirror_running(self, trial: PlannedTrial, history: list[Epoch]) -> None:
        for rule in trial.rules:
            if unit_id(trial.cell, rule) not in self.recorded and not rule.stop_epoch(history):
                self.session.tracker.mirror(runs.trial_run(trial.cell, rule, self.labels[rule], tuple(history)))

    def _title(self, cell: Cell) -> str:
        return f"{in_fold(cell.architecture, cell.fold, self.session.dataset.num_folds)} at {cell.learning_rate:g}"

    def _status(self) -> Status:
        taken = [epochs for epochs in self.epochs_taken.values() if epochs]
        expected = mean(taken) if taken else self.session.settings.grid.max_epochs
        trained = self.epochs_taken | {trial: len(history) - 1 for trial, history in self.running.items()}
        done = sum(self.work[trial] * epochs for trial, epochs in trained.items())
        left = sum(
            work * max(1, expected - trained.get(trial, 0))
            for trial, work in self.work.items()
            if trial not in self.epochs_taken
        )
        lines = [
            f"{self._title(self.trials[trial].cell)}: "
            + (f"epoch {history[-1].epoch}, loss {history[-1].train_loss:.3f}" if history[1:] else "starting")
            for trial, history in self.running.items()
        ]
        return Status(len(self.epochs_taken), len(self.trials), lines, done / max(1, done + left), not taken)
