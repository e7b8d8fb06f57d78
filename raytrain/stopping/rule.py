"""What a stopping rule is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from raytrain.stopping.history import History


@dataclass(frozen=True)
class Rule(ABC):
    """A pure function of a trial's history. Its fields are its settings."""

    name: ClassVar[str]
    signals: ClassVar[tuple[str, ...]]
    """The fields of `Epoch` that the rule reads."""
    offers_average: ClassVar[bool] = False
    """Whether a running mean of the weights is returned in place of the last, if it fits the training images better."""

    @abstractmethod
    def stop_epoch(self, history: History) -> int | None:
        """The first epoch at which the rule fires, or None if it has not yet."""

    def selected_epoch(self, history: History) -> int:
        """The epoch whose weights to return if training ended now: the last, or the one selected an epoch ago."""
        return history[-1].epoch

    @property
    def needs_validation(self) -> bool:
        return any(signal.startswith("val_") for signal in self.signals)

    @property
    def needs_average(self) -> bool:
        return self.offers_average or "churn" in self.signals

    @property
    def settings(self) -> dict[str, Any]:
        """The rule as it is written in a settings file."""
        return {"rule": self.name} | {name: value for name, value in vars(self).items() if value is not None}

    def describe(self, *, in_full: bool = False) -> str:
        """The name with the settings that are not defaults, or with all that are in force."""
        defaults = {field.name: None if in_full else field.default for field in fields(self)}
        shown = [f"{name}={getattr(self, name)}" for name in defaults if getattr(self, name) != defaults[name]]
        return f"{self.name}({', '.join(shown)})" if shown else self.name
