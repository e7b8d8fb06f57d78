"""Units as the trials of Ray Tune: a step is an epoch, and a Stopper ends each trial."""

import logging
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from ray import tune

from raytrain.distributed.checkpoints import CheckpointFile
from raytrain.distributed.failures import describe_failure, ends_the_run, is_transient
from raytrain.distributed.stoppers import SharedStopper
from raytrain.distributed.supervisor import Supervisor
from raytrain.distributed.worker import Update, WorkerConfig, take_hardware, train
from raytrain.files import redact, remove
from raytrain.units import Unit

RETRIES = 5
"""After the loss of a worker or its node."""


class TuneSupervisor(Supervisor):
    def run(self) -> None:
        waiting = list(self.units)
        while waiting and not self.is_cancelled:
            self.tune(relay := Relay(self), {"unit": tune.grid_search(waiting)})
            waiting = relay.to_retry

    def tune(self, relay: Relay, space: dict[str, Any], **search: Any) -> None:
        requests = self.requests  # not `self`, which Tune cannot pickle
        trainable = tune.with_resources(
            tune.with_parameters(UnitTrainable, worker_config=self.config, units=self.units),
            lambda config: tune.PlacementGroupFactory([(config.get("request") or requests[config["unit"]]).resources]),
        )
        with tempfile.TemporaryDirectory(prefix="raytrain-tune-", ignore_cleanup_errors=True) as scratch:
            tune.Tuner(
                trainable,
                param_space=space,
                tune_config=tune.TuneConfig(
                    reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id, **search
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    stop=relay.stopper,
                    callbacks=[relay],
                    verbose=0,
                    failure_config=tune.FailureConfig(max_failures=RETRIES),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()


class Relay(tune.Callback):
    """Passes results on at once, so that nothing of ours slows Tune's loop."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor, self.to_retry = supervisor, list[str]()
        self.stopper = SharedStopper({name: unit.rules for name, unit in supervisor.units.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()  # a Tuner pickles its callbacks

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self.stopper.is_cancelled = self.supervisor.is_cancelled

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.supervisor.updates.put((trial.config["unit"], Update()))

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Any, **info: Any) -> None:
        unit = trial.config["unit"]
        if "update" in result:
            self.supervisor.updates.put((unit, result["update"]))
        elif "fatal" in result:
            self.supervisor.fatal = result["fatal"]
        elif "failure" in result:
            logging.getLogger("ray").error(result["traceback"])
            self.to_retry += [unit] * self.supervisor.may_retry(unit, result["failure"])

    def on_trial_recover(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.supervisor.updates.put((trial.config["unit"], Update("lost")))

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.supervisor.updates.put((trial.config["unit"], Update("ended")))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        failure = f"its worker was lost {RETRIES + 1} times, as happens when memory runs out"
        cause = getattr(trial.get_error(), "cause", None)
        self.supervisor.may_retry(trial.config["unit"], describe_failure(cause) if cause else failure)
        self.on_trial_complete(iteration, trials, trial)


class UnitTrainable(tune.Trainable):
    def setup(self, config: dict[str, Any], worker_config: WorkerConfig, units: Mapping[str, Unit]) -> None:  # type: ignore[override]
        self.worker_config, self.units = worker_config, units
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.results = _results(new_config.get("proposed") or self.units[new_config["unit"]], self.worker_config)
        return True

    def step(self) -> dict[str, Any]:
        try:
            return next(self.results, {"done": True})
        except Exception as error:
            if is_transient(error):
                raise
            if ends_the_run(error):
                return {"done": True, "fatal": error.with_traceback(None)}
            return {"done": True, "failure": describe_failure(error), "traceback": redact(traceback.format_exc())}


def _results(unit: Unit, config: WorkerConfig) -> Iterator[dict[str, Any]]:
    checkpoint = CheckpointFile(config.folder.work / "checkpoints" / f"{unit.id}.pt")
    for update in train(unit, config, checkpoint, take_hardware(config.settings)):
        if len(update.finished) == len(unit.records):
            remove(checkpoint.path)
        yield {"update": update}
