"""From a connection to Ray to workers that can start: their configuration, and what each asks for."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import ray

from raytrain.distributed.connection import connected
from raytrain.distributed.file_transfer import run_on
from raytrain.distributed.resources import Node, Request
from raytrain.distributed.worker import WorkerConfig
from raytrain.errors import InputError
from raytrain.models.footprint import Footprint
from raytrain.store.placement import check_reachable
from raytrain.store.session import Session

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    is_this_machine: bool
    node: Node
    config: WorkerConfig
    _devices: set[str] = field(default_factory=set)

    def note_device(self, device: str, request: Request) -> None:
        """Say, once for each, what workers really train on."""
        if device not in self._devices and request.gpus:
            if device == "cpu":
                logger.warning("A worker's PyTorch cannot use the GPU that it was given, so it trains on the CPU.")
            else:
                logger.info(f"Training on {device}.")
        self._devices.add(device)

    def requests(
        self, needs: Mapping[str, tuple[Footprint, int]], planned: int, workers: int = 1
    ) -> dict[str, Request]:
        """For each name's footprint and batch size, what one of its `workers` asks for. Says so, too."""
        settings = self.config.settings.resources
        if workers > 1 and settings.gpus_per_trial != 0 and (self.node.gpus or settings.gpus_per_trial != "auto"):
            settings = replace(settings, gpus_per_trial=1.0)  # NCCL cannot put two workers on one card
        requests = {name: self.node.request(*need, planned * workers, settings) for name, need in needs.items()}
        askers = defaultdict(list)
        for name, request in requests.items():
            askers[request].append(name)
        for request, names in askers.items():
            if self.is_this_machine:
                self.node.check_can_run(request, workers)
            each = f"{workers} workers, each with " if workers > 1 else ""
            where = "this machine" if self.is_this_machine else "the Ray cluster"
            logger.info(f"Asking {where} for {each}{request} to train {', '.join(names)}.")
        if not self.is_this_machine and not self.node.gpus and settings.gpus_per_trial == "auto":
            logger.info("If the cluster can add GPU workers, set RAYTRAIN_WORKER_GPUS or resources.gpus_per_trial.")
        return requests


@contextmanager
def cluster_for(session: Session, weights: Mapping[str, Path]) -> Iterator[Cluster]:
    with connected(session.folder) as is_this_machine:
        _check_live_nodes(session)
        yield Cluster(is_this_machine, Node.expected(is_this_machine), WorkerConfig.of(session, weights))


def _check_live_nodes(session: Session) -> None:
    """Nodes that join later are checked by the first worker on each."""
    here = ray.get_runtime_context().get_node_id()
    others = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    probes = [run_on(node, check_reachable, str(session.folder.path), session.lock) for node in others]
    for probe in ray.wait(probes, num_returns=len(probes), timeout=30)[0] if probes else ():
        try:
            ray.get(probe)
        except ray.exceptions.RayTaskError as error:
            reason = error.cause if isinstance(error.cause, InputError) else f"A worker cannot start: {error.cause}"
            raise InputError(str(reason)) from None
        except ray.exceptions.RayError:
            continue  # the node has just left, as spot instances do
