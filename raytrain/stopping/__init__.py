"""Stopping rules, as pure functions of a trial's history. Importing a rule here is what gives it a place in `RULES`."""

from raytrain.stopping.entropy import Entropy as Entropy
from raytrain.stopping.fixed import Fixed as Fixed
from raytrain.stopping.history import Epoch as Epoch
from raytrain.stopping.history import History as History
from raytrain.stopping.patience import Patience as Patience
from raytrain.stopping.rule import Rule as Rule
from raytrain.stopping.settled import Settled as Settled

RULES: dict[str, type[Rule]] = {rule.name: rule for rule in Rule.__subclasses__()}
