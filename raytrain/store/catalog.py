"""`models.json`: with the weights that it names, all that is needed to predict."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter
from upath import UPath

from raytrain.combining import COMBINERS, Calibrated, Calibration, Combiner, Mean, SoftVote
from raytrain.data import Preprocessing
from raytrain.errors import InputError, suggestion
from raytrain.files import read_json, write_json
from raytrain.store import migrations
from raytrain.store.folder import RunInfo
from raytrain.store.records import Kind, UnitRecord

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Network:
    kind: Kind
    architecture: str
    weights: str
    """Relative to the run folder."""
    validated: bool = True
    fold: int = 0
    image_size: int | None = None
    """What a candidate resizes its input to."""
    blueprint: str = ""


@dataclass(frozen=True)
class Catalog:
    """Every model has one name, in `networks`, `combiners` or `means`. With two folds, for example:

    networks      {"a/fold0": Network(...), "b/fold0": ..., "a/fold1": ..., "b/fold1": ...}
    combiners     {"soft_vote/fold0": {"kind": "soft_vote", "members": ["a/fold0", "b/fold0"]}, "soft_vote/fold1": ...}
    means         {"a": ["a/fold0", "a/fold1"], "soft_vote": ["soft_vote/fold0", "soft_vote/fold1"]}
    calibrations  {"soft_vote/fold0": Calibration(...), "soft_vote/fold1": ...}
    """

    classes: list[str]
    preprocessing: Preprocessing
    recommended: str | None
    networks: dict[str, Network]
    combiners: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each one's fields, and as `kind` its key in `COMBINERS` where that is not its name. Members are networks."""
    means: dict[str, list[str]] = field(default_factory=dict)
    """The names of the models that each one averages, after their own calibration."""
    calibrations: dict[str, Calibration] = field(default_factory=dict)
    """From `fit_calibration`. A network's applies when it answers alone, and not inside a vote or a stack."""

    @classmethod
    def of(cls, info: RunInfo, records: Iterable[UnitRecord], recommended: str | None) -> Catalog:
        """The networks of some finished records, by their labels."""
        networks = {
            one.label: Network(
                one.kind,
                one.architecture,
                f"weights/{one.id}.safetensors",
                one.trained_on == "train",
                one.fold,
                one.recipe.get("image_size"),
                one.blueprint,
            )
            for one in records
        }
        return cls(info.classes, info.preprocessing, recommended, networks)

    @classmethod
    def read(cls, folder: UPath) -> Catalog:
        try:
            return TypeAdapter(cls).validate_python(migrations.catalog(read_json(folder / "models.json")))
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder} has no readable models.json. `raytrain report {folder}` writes it.") from error

    def write(self, folder: UPath, announce: bool = True) -> None:
        """With a notice if that changes which model answers by default."""
        before = _default_model(folder) if announce else None
        write_json(folder / "models.json", asdict(self))
        if before and before != _default_model(folder):
            is_renamed = before.recommended != self.recommended
            now = f"is now {self.recommended or 'missing'}" if is_renamed else "has other weights or members now"
            logger.warning(f"The model that `predict` gives by default, {before.recommended}, {now}.")

    @property
    def names(self) -> list[str]:
        return [*self.networks, *self.combiners, *self.means]

    def combiner(self, name: str) -> Combiner:
        """What turns the networks' logits into the named model's answers, calibration included."""
        model = self._uncalibrated(name)
        return Calibrated.of(model, self.calibrations[name]) if name in self.calibrations else model

    def parts(self, name: str) -> list[str]:
        """The model, and those that it is the mean of."""
        return [name, *(part for model in self.means.get(name, ()) for part in self.parts(model))]

    def only(self, name: str) -> Catalog:
        """With just what the named model needs, and recommending it."""
        members, parts = self.combiner(name).members, self.parts(name)
        return replace(
            self,
            recommended=name,
            networks={member: self.networks[member] for member in members},
            combiners={part: self.combiners[part] for part in parts if part in self.combiners},
            means={part: self.means[part] for part in parts if part in self.means},
            calibrations={part: self.calibrations[part] for part in parts if part in self.calibrations},
        )

    def _uncalibrated(self, name: str) -> Combiner:
        if name in self.networks:
            return SoftVote([name])
        if name in self.combiners:
            fields = dict(self.combiners[name])
            return COMBINERS[fields.pop("kind", name)](**fields)
        if name in self.means:
            return Mean.of([self.combiner(model) for model in self.means[name]])
        raise InputError(
            f"The run has no model {name!r}.{suggestion(name, self.names)} It has {', '.join(self.names)}."
        )


def _default_model(folder: UPath) -> Catalog | None:
    """Without its calibration, a change of which has a notice of its own."""
    try:
        catalog = Catalog.read(folder)
        return replace(catalog.only(catalog.recommended), calibrations={}) if catalog.recommended else None
    except InputError, KeyError, TypeError:  # missing or damaged, and about to be replaced
        return None
