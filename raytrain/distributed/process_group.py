"""The process group of a member's workers.

Ray Train's own listens on every interface, even for one worker. This one listens where Ray does, which for a local run
is loopback, and a lone worker has none.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
import ray
import torch
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig
from torch import distributed

from raytrain.training.worker_group import SOLO, WorkerGroup


class _NoGroup(Backend):
    share_cuda_visible_devices = True


@dataclass
class OwnGroup(TorchConfig):
    """Tells a `TorchTrainer` to leave the process group to `joined_group`."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoGroup


@contextmanager
def joined_group(device: torch.device) -> Iterator[WorkerGroup]:
    context = ray.train.get_context()
    group = WorkerGroup(context.get_world_rank(), context.get_world_size())
    if group == SOLO:
        yield group
        return
    address = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(candidate.address == address for candidate in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    listener = None
    if group.rank == 0:
        listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    host, port = broadcast_from_rank_zero(listener and listener.getsockname()[:2])
    store = distributed.TCPStore(
        host, port, group.size, is_master=group.rank == 0, master_listen_fd=listener.detach() if listener else None
    )
    distributed.init_process_group(
        "nccl" if device.type == "cuda" else "gloo", store=store, rank=group.rank, world_size=group.size
    )
    yield group
    distributed.destroy_process_group()
