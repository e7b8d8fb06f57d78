"""Stopping rules as `ray.tune.Stopper` objects, for the grid's Tuner or anyone's own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from typing import Any

from ray.tune import Stopper

from raytrain.stopping import Entropy, Epoch, Patience, Rule


class RuleStopper(Stopper):
    """Ends a trial once `rule` has fired. It takes each `tune.report` for an epoch.

    Results are kept by iteration, so one that Tune shows twice, or that a retry replays, counts once.
    `metrics` gives the reported name of any signal that does not go by its own.
    """

    def __init__(self, rule: Rule, **metrics: str) -> None:
        self.rule = rule
        self._metrics = {signal: metrics.get(signal, signal) for signal in rule.signals}
        self._epochs: dict[str, dict[int, Epoch]] = defaultdict(dict)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        epochs, number = self._epochs[trial_id], result["training_iteration"]
        needed = [*self._metrics.values(), *(["initial_entropy"] if "entropy" in self._metrics else [])]
        if missing := [name for name in needed if name not in result]:
            if result.get("done"):  # a trial that ends by itself may report something else last, or nothing
                return False
            raise KeyError(f"{type(self).__name__} needs {' and '.join(missing)} in each tune.report")
        epochs[0] = Epoch(0, entropy=float(result.get("initial_entropy", "nan")))
        epochs[number] = Epoch(number, **{signal: float(result[name]) for signal, name in self._metrics.items()})
        history = [epochs[epoch] for epoch in takewhile(lambda epoch: epoch in epochs and epoch <= number, count())]
        return self.rule.stop_epoch(history) is not None

    def stop_all(self) -> bool:
        return False


class PatienceStopper(RuleStopper):
    """Ends a trial when `metric`, a loss, has not fallen for `patience` epochs."""

    def __init__(self, patience: int = Patience.patience, metric: str = "val_loss") -> None:
        super().__init__(Patience(patience), val_loss=metric)


class EntropyStopper(RuleStopper):
    """Ends a trial when its weights' entropy stops changing. Report `WeightEntropy(model).metrics()` each epoch.

    It takes the entropy rule's settings: `min_epochs`, and one of `ratio`, `initial_fraction` and `delta`.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(Entropy(**settings))


class SharedStopper(Stopper):
    """Ends a unit when all the rules that share it have fired. Each result holds the whole history, so a retry that
    goes on from a checkpoint needs nothing remembered here."""

    def __init__(self, rules_by_unit: Mapping[str, Sequence[Rule]]) -> None:
        self._rules, self.is_cancelled = rules_by_unit, False

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        rules = self._rules.get(result["config"]["unit"], ())
        history = result["update"].histories.get(2, []) if "update" in result else []
        return bool(rules and history) and all(rule.stop_epoch(history) for rule in rules)

    def stop_all(self) -> bool:
        return self.is_cancelled
