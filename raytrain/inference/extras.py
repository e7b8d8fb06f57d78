"""The libraries that only some users install."""

from importlib.util import find_spec

from raytrain.errors import InputError

MODULES = {"onnx": ("onnx", "onnxscript", "onnxruntime"), "explain": ("captum",)}


def require_extra(extra: str, purpose: str) -> None:
    if missing := [module for module in MODULES[extra] if find_spec(module) is None]:
        raise InputError(
            f"{purpose} needs raytrain's `{extra}` extra, and {missing[0]} is not installed. "
            f"In raytrain's folder, run: pip install '.[{extra}]'"
        )
