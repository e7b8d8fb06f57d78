"""A model, however many networks it has, as one ONNX file."""

import contextlib
import gc
import io
import json
import logging
import warnings
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import nn
from upath import UPath

from raytrain import __version__
from raytrain.combining import Combiner, HardVote
from raytrain.errors import InputError
from raytrain.files import Place, locate, write_bytes
from raytrain.inference.extras import require_extra
from raytrain.inference.model import find_model
from raytrain.inference.networks import Networks, noise
from raytrain.results.folds import answer
from raytrain.statistics.scores import Predictions
from raytrain.store.catalog import Catalog

OPSET = 18
MOST_BYTES = 2 * 10**9
"""Of weights. A protocol buffer ends at 2 GiB, and the graph needs some of that."""
TOLERANCE = 1e-4


class _Classifier(nn.Module):
    def __init__(self, networks: Networks, combiner: Combiner, deciding_in: torch.dtype) -> None:
        super().__init__()
        self.networks, self.combiner, self.deciding_in = networks, combiner, deciding_in

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.networks(pixels)
        widened = {member: values.to(self.deciding_in) for member, values in logits.items()}
        return self.combiner.probabilities(logits), self.combiner.choices(widened)


def export(run: Place, out: Place, model: str | None = None) -> UPath:
    """Write a run's recommended model, or the one named, to the ONNX file `out`. Returns its path.

    The graph takes `pixels` (images × size × size × channels, uint8) and gives `probabilities` and `prediction`, the
    number of the class answered. Its metadata names the classes and says how to resize.
    """
    require_extra("onnx", "Export")
    path = locate(out)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"--out takes the name of a file that ends in .onnx, not {path}.")
    folder, catalog, name = find_model(run, model)
    _check_size(folder, catalog, name)
    example = noise(3, catalog.preprocessing)
    content, expected = _serialise(folder, catalog, name, example)
    gc.collect()  # the traced program's copies of the weights, before onnxruntime makes its own
    _check_answers(content, example, expected, name)
    write_bytes(path, content)
    return path


def _serialise(folder: UPath, catalog: Catalog, name: str, example: torch.Tensor) -> tuple[bytes, Predictions]:
    """The file, and what `predict` answers for `example`."""
    classifier = _Classifier(Networks(folder, catalog, name), catalog.combiner(name), _deciding_dtype(catalog)).eval()
    graph = _convert(classifier, example[:-1], name)
    for key, value in _metadata(catalog, name).items():
        graph.metadata_props.add(key=key, value=value)
    logits = {member: values.numpy() for member, values in classifier.networks(example).items()}
    return graph.SerializeToString(), answer(classifier.combiner, logits)


def _deciding_dtype(catalog: Catalog) -> torch.dtype:
    """Among confident networks, a threshold or a vote's tie-break turns on differences that float32 rounds away."""
    has_threshold = any(own.threshold is not None or own.offsets for own in catalog.calibrations.values())
    has_hard_vote = any(fields.get("kind", name) == HardVote.name for name, fields in catalog.combiners.items())
    return torch.float64 if has_threshold or has_hard_vote else torch.float32


def _check_size(folder: UPath, catalog: Catalog, name: str) -> None:
    files = [folder / network.weights for network in catalog.networks.values()]
    size = sum(file.stat().st_size for file in files if file.exists())
    if size > MOST_BYTES:
        raise InputError(
            f"{name} has {size / 1e9:.1f} GB of weights, and one ONNX file holds at most {MOST_BYTES / 1e9:g} GB. "
            "Name a smaller model with --model, such as one member."
        )


def _convert(classifier: _Classifier, example: torch.Tensor, name: str) -> Any:
    loggers = [logging.getLogger(library) for library in ("torch", "torch.onnx", "onnxscript", "onnx_ir")]
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stderr(io.StringIO()))  # a failed trace prints its whole graph
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        try:
            program = torch.onnx.export(
                classifier,
                (example,),
                input_names=["pixels"],
                output_names=["probabilities", "prediction"],
                dynamic_shapes=({0: torch.export.Dim("images")},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise InputError(
                f"PyTorch cannot export {name} to ONNX: {_first_line(error.__cause__ or error)}"
            ) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto


def _metadata(catalog: Catalog, name: str) -> dict[str, str]:
    described = {
        "classes": catalog.classes,
        "preprocessing": asdict(catalog.preprocessing),
        "calibrations": {model: asdict(calibration) for model, calibration in catalog.calibrations.items()},
    }
    return {"model": name, "raytrain": __version__} | {key: json.dumps(value) for key, value in described.items()}


def _check_answers(content: bytes, example: torch.Tensor, expected: Predictions, name: str) -> None:
    """On a batch of another size than was traced, since a network's own code may have fixed that."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        probabilities, choices = session.run(None, {"pixels": example.numpy()})
    except Exception as error:  # onnxruntime's errors share no base class
        raise InputError(f"onnxruntime cannot run {name} once it is exported: {_first_line(error)}") from error
    difference = np.abs(probabilities - expected.probabilities).max()
    if not difference <= TOLERANCE:
        raise InputError(f"Exported, {name} gives probabilities that are off by {difference:.2g}. Nothing was written.")
    if not np.array_equal(choices, expected.choices):
        raise InputError(f"Exported, {name} answers other classes than `predict` does. Nothing was written.")


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
