"""Getting a file of the driver's to each node once, through Ray, so that workers need no access to its source."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raytrain.files import cache_folder, replacing

CHUNK_BYTES = 32 * 2**20


def run_on(node_id: str, function: Any, *arguments: Any) -> Any:
    """A reference to `function`'s result on that node. It needs no free CPU there."""
    where = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=where).remote(*arguments)


@dataclass(frozen=True)
class DriverFile:
    source: Path
    node_id: str
    size: int
    name: str
    """Changes with the content."""

    @classmethod
    def of(cls, source: Path) -> DriverFile:
        status = source.stat()
        is_named_by_content = source.is_relative_to(cache_folder() / "pixels")
        identity = source.name if is_named_by_content else f"{source}:{status.st_size}:{status.st_mtime_ns}"
        name = hashlib.sha256(identity.encode()).hexdigest()[:32] + source.suffix
        return cls(source, _this_node(), status.st_size, name)

    def fetch(self) -> Path:
        """The file on this worker's node. The first worker to ask fetches it, and the others wait for that."""
        if _this_node() == self.node_id:
            return self.source
        copy = cache_folder() / "shipped" / self.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{copy}.lock"):
            if not copy.exists():
                with replacing(copy) as scratch, scratch.open("wb") as file:
                    for offset in range(0, self.size, CHUNK_BYTES):
                        file.write(ray.get(run_on(self.node_id, _read_chunk, self.source, offset)))
        return copy


def _this_node() -> str:
    return ray.get_runtime_context().get_node_id() if ray.is_initialized() else ""


def _read_chunk(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(CHUNK_BYTES)
