"""Which of a worker's errors end the run, which deserve a retry, and which would only come again."""

import errno
import re

from raytrain.errors import CLOUD_LIBRARIES, InputError
from raytrain.files import redact

OUT_OF_GPU_MEMORY = "out of GPU memory"


def ends_the_run(error: BaseException) -> bool:
    """Whether every other unit would fail the same way, after training for nothing."""
    return isinstance(error, InputError) or (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT))


def is_transient(error: BaseException) -> bool:
    """A lost process, peer or connection, or a CUDA error, after which only a new process can use the GPU."""
    if ends_the_run(error) or describe_failure(error) == OUT_OF_GPU_MEMORY:
        return False
    return (
        (type(error) is OSError and error.errno not in (None, errno.EROFS, errno.ENAMETOOLONG))
        or isinstance(error, ConnectionError | TimeoutError | MemoryError)
        or type(error).__module__.startswith(("ray.", "torch.distributed", *CLOUD_LIBRARIES))
        or bool(re.search("CUDA error|NCCL|gloo", str(error)))
    )


def describe_failure(error: BaseException) -> str:
    if re.search("CUDA out of memory|CUDA error: out of memory|_STATUS_ALLOC_FAILED", str(error)):
        return OUT_OF_GPU_MEMORY
    return redact(f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}")[:300]
