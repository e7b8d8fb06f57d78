"""A search on Ray Tune: a Searcher asks for each unit as room comes free, and ASHA ends those that trail."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from raytrain.distributed.cluster import Cluster
from raytrain.distributed.failures import OUT_OF_GPU_MEMORY
from raytrain.distributed.resources import live_nodes
from raytrain.distributed.tune import Relay, TuneSupervisor
from raytrain.distributed.worker import Update, save_without_result
from raytrain.models.footprint import Footprint
from raytrain.progress import Status
from raytrain.store.records import UnitRecord
from raytrain.training.recipes import CandidateRecipe, speedup
from raytrain.units import CandidateUnit, Unit

FIRST_RUNG, REDUCTION = 25, 2
"""A trial goes on, at a quarter and at half of its epochs, if it is in the better half of those that came as far."""


class SearchSupervisor(TuneSupervisor):
    """`propose` is given a trial's speed-up over one core and the number of trials at once. `describe` gives the
    headline of the progress display and the share of time spent."""

    out_of_time = "The minutes are spent, so the candidates that were still training are dropped."

    def __init__(
        self,
        propose: Callable[[float, int], CandidateUnit | None],
        describe: Callable[[], tuple[str, float]],
        footprints: Mapping[str, Footprint],
        cluster: Cluster,
        observe: Callable[[UnitRecord], None],
    ) -> None:
        super().__init__([], footprints, cluster, observe, 0)
        self.propose, self.describe, node = propose, describe, cluster.node
        needs = {name: (footprint, CandidateRecipe.batch_size) for name, footprint in footprints.items()}
        self.by_network = cluster.requests(needs, planned=2 * node.gpus or max(2, node.cpus // 4))
        self.largest = max(self.by_network.values(), key=lambda request: (request.gpus, request.cpus))

    def run(self) -> None:
        self.tune(Relay(self), {}, search_alg=_Proposals(self), scheduler=_Pruning(), num_samples=-1)

    def room(self) -> int:
        """One more than a cluster has, which is what makes it grow."""
        node = self.cluster.node
        nodes = (replace(node, cpus=int(own.get("CPU", 0)), gpus=int(own.get("GPU", 0))) for own in live_nodes())
        return sum(own.room_for(self.largest) for own in nodes) + (not self.cluster.is_this_machine)

    def next_unit(self) -> CandidateUnit | None:
        if unit := self.propose(1 if self.largest.gpus else speedup(self.largest.cpus), self.room()):
            self.add(unit, self.by_network[unit.network])
        return unit

    def may_retry(self, unit: str, failure: str) -> bool:
        """The search goes on with other candidates, though with more of a GPU if this one ran out of memory."""
        if failure == OUT_OF_GPU_MEMORY and (larger := self.requests[unit].with_more_gpu()):
            self.by_network[self.units[unit].network] = larger
        self.failures[unit] = failure
        return False

    def _observe(self, unit: Unit, update: Update) -> None:
        if update.state == "ended":
            failure, record = (
                self.failures.pop(unit.id, None),
                replace(unit.records[0], histories=self.histories.get(unit.id, {})),
            )
            ending = {"status": "failed" if failure else "pruned", "stop_reason": failure or "trailed the others"}
            save_without_result(unit, replace(record, **ending), self.config)  # type: ignore[arg-type]
        super()._observe(unit, update)

    def _status(self) -> Status:
        headline, share = self.describe()
        return replace(super()._status(), headline=headline, share_done=share)


class _Proposals(Searcher):
    def __init__(self, supervisor: SearchSupervisor) -> None:
        super().__init__()
        self.supervisor, self.running = supervisor, set[str]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Searcher, ()  # a Tuner pickles its searcher

    def suggest(self, trial_id: str) -> Any:
        if len(self.running) >= self.supervisor.room():
            return None
        if not (unit := self.supervisor.next_unit()):
            return Searcher.FINISHED
        self.running.add(trial_id)
        return {"unit": unit.id, "proposed": unit, "request": self.supervisor.requests[unit.id]}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.running.discard(trial_id)


class _Pruning(ASHAScheduler):
    """Known good settings set the standard, and are never ended."""

    def __init__(self) -> None:
        super().__init__("percent", "val_loss", "min", max_t=101, grace_period=FIRST_RUNG, reduction_factor=REDUCTION)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        update, unit = result.get("update", Update()), trial.config["proposed"]
        if update.finished or 2 not in update.histories:
            return self.CONTINUE
        last = update.histories[2][-1]
        progress = {"percent": 100 * last.epoch / unit.recipe.epochs, "val_loss": last.val_loss}
        decision = super().on_trial_result(tune_controller, trial, progress)
        return decision if unit.may_be_pruned else self.CONTINUE
