"""Stopping rules, as pure functions of a trial's history."""

from raytrain.stopping.entropy import Entropy
from raytrain.stopping.fixed import Fixed
from raytrain.stopping.history import Epoch, History
from raytrain.stopping.patience import Patience
from raytrain.stopping.rule import Rule

RULES: dict[str, type[Rule]] = {rule.name: rule for rule in (Patience, Entropy, Fixed)}

__all__ = ["RULES", "Entropy", "Epoch", "Fixed", "History", "Patience", "Rule"]
