"""Weights as safetensors files that carry a checksum of their tensors."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import safetensors
from upath import UPath

from raytrain.errors import InputError
from raytrain.files import write_bytes


def write_weights(path: UPath, weights: Mapping[str, Any]) -> None:
    from safetensors.torch import save

    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}
    write_bytes(path, save(tensors, {"crc32": _header_and_checksum(save(tensors))[1]}))


def read_weights(path: UPath) -> bytes:
    """The file's content, if it is whole. One without a checksum is judged by its structure."""
    with suppress(FileNotFoundError, ValueError, safetensors.SafetensorError):
        header, checksum = _header_and_checksum(content := path.read_bytes())
        expected = header.get("__metadata__", {}).get("crc32")
        if expected == checksum or (expected is None and safetensors.deserialize(content)):
            return content
    raise damage_error(path)


def damage_error(path: UPath) -> InputError:
    return InputError(f"{path} is missing or damaged. Run the training command again, which trains it anew.")


def _header_and_checksum(content: bytes) -> tuple[dict[str, Any], str]:
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), str(zlib.crc32(memoryview(content)[end:]))
