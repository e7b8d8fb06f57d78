"""The device, and the precision that suits it."""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from raytrain.training.recipes import Precision

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: Precision = "fp32"

    @classmethod
    def choose(cls, device: str | torch.device, precision: Precision = "auto") -> Hardware:
        device = torch.device(device)
        return cls(device, _fastest_precision(device) if precision == "auto" else precision)

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"

    @property
    def exact(self) -> Hardware:
        return replace(self, precision="fp32")

    def computing(self) -> AbstractContextManager[Any]:
        """The context for a forward pass."""
        if self.precision in _HALF_TYPES:
            return torch.autocast(self.device.type, _HALF_TYPES[self.precision])
        if self.device.type == "cuda":  # cuDNN would otherwise round fp32 to TF32
            return torch.backends.cudnn.flags(enabled=True, benchmark=torch.backends.cudnn.benchmark, allow_tf32=False)
        return nullcontext()


def _fastest_precision(device: torch.device) -> Precision:
    """Half precision only where the hardware computes in it: emulated, it is slower than fp32."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return "bf16" if generation >= 8 else "fp16" if generation == 7 else "fp32"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def dedicate_process(threads: int) -> None:
    """Set up a process that does nothing but train."""
    torch.set_num_threads(threads)
    torch.backends.cudnn.allow_tf32 = False  # in backward passes too
    if platform.libc_ver()[0] == "glibc":
        # By default each large tensor goes back to the kernel when freed, and is faulted in again a step later.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
