"""Ways to make one answer of several members' logits."""

from raytrain.combining.combiners import COMBINERS, Combiner, HardVote, SoftVote, Stack, softmax
from raytrain.combining.progressive import progressive_validation

__all__ = ["COMBINERS", "Combiner", "HardVote", "SoftVote", "Stack", "progressive_validation", "softmax"]
