"""Ways to make one answer of several members' logits."""

from raytrain.combining.calibration import Calibrated, Calibration, fit_calibration
from raytrain.combining.combiners import COMBINERS, Combiner, HardVote, Mean, SoftVote, Stack, logits_of, softmax
from raytrain.combining.progressive import progressive_validation

__all__ = [
    "COMBINERS",
    "Calibrated",
    "Calibration",
    "Combiner",
    "HardVote",
    "Mean",
    "SoftVote",
    "Stack",
    "fit_calibration",
    "logits_of",
    "progressive_validation",
    "softmax",
]
