"""Every setting. The docstrings here and in the classes that these extend become the docs' reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, PlainValidator, PositiveFloat

from raytrain.config.fields import STRICT, RuleSetting, Several, adapter, build
from raytrain.config.space import Space
from raytrain.data.notes import some
from raytrain.data.options import DataOptions
from raytrain.errors import InputError
from raytrain.statistics.scores import SelectionMetric
from raytrain.stopping import Entropy, Patience
from raytrain.training.recipes import MemberRecipe, Precision, TrialRecipe

Section = Literal["grid", "ensemble", "fit"]
"""A job reads one of these, and all other sections."""

IMAGE_SIZES: dict[Section, int] = {"grid": 100, "ensemble": 224, "fit": 224}
PAPER_ARCHITECTURES = (
    *("alexnet", "vgg11", "vgg13", "vgg16", "vgg19", "resnet18", "resnet34", "resnet50"),
    *("retinet", "aoctnet", "deepoct", "octnet"),
)
PAPER_LEARNING_RATES = tuple(round(0.001 * (k / 5 + 1), 4) for k in range(30))
PAPER_MEMBERS = ("vgg16", "resnet50", "wide_resnet50_2", "densenet161", "densenet169", "inception_v3")


@dataclass(frozen=True, kw_only=True)
class GridSettings(TrialRecipe):
    architectures: Several[str] = PAPER_ARCHITECTURES
    """Built-in names, `timm:NAME` or `package.module:factory`. Default: the paper's twelve."""
    learning_rates: Several[PositiveFloat] = PAPER_LEARNING_RATES
    """Default: the paper's thirty, from 0.001 to 0.0068."""
    stoppers: Several[RuleSetting] = (Patience(), Entropy())
    """Rules by name, or as mappings such as `{rule: fixed, epochs: 6}`. The first is the baseline."""
    paired: bool = True
    """All rules watch one training on `train`. If false, as in the paper, rules that need no validation data train on
    `train` and `val` together."""
    repeats: int = field(default=1, metadata={"ge": 1, "le": 1000})
    """Seeds per architecture and learning rate."""


@dataclass(frozen=True, kw_only=True)
class RecipeSettings(MemberRecipe):
    """What `ensemble:` sets for all members, and each member may set for itself."""

    stopper: RuleSetting | None = None
    """A stopping rule that may end stage 2 early. The best checkpoint so far is kept."""


@dataclass(frozen=True, kw_only=True)
class BackboneSettings:
    name: str
    """A timm model, with the tag of its weights, or `hf-hub:OWNER/NAME`."""
    alias: str | None = None
    """What the tables call it, where two members are the same model."""
    weights: str | None = None
    """A local file of the pretrained weights, or an earlier run's folder, in place of the download."""

    @property
    def label(self) -> str:
        return self.alias or self.name

    def written(self) -> str | dict[str, Any]:
        named = {key: value for key in _MEMBER_KEYS if (value := getattr(self, key))} | dict(getattr(self, "own", {}))
        return named if len(named) > 1 else self.name


@dataclass(frozen=True, kw_only=True)
class MemberSettings(BackboneSettings):
    own: Mapping[str, Any] = field(default_factory=dict)


_MEMBER_KEYS = ("name", "alias", "weights")


def recipe_values(recipe: RecipeSettings) -> dict[str, Any]:
    """`recipe` as it is written in a settings file."""
    values: dict[str, Any] = adapter(RecipeSettings).dump_python(recipe, mode="json")
    return {key.name: values[key.name] for key in fields(RecipeSettings)}


def _parse_member(written: Any) -> MemberSettings:
    own = dict(written) if isinstance(written, Mapping) else {"name": written}
    named = {key: own.pop(key) for key in _MEMBER_KEYS if key in own}
    values = recipe_values(build(RecipeSettings, own))
    values["augmentation"] = {key: values["augmentation"][key] for key in own.get("augmentation", ())}
    return build(MemberSettings, named | {"own": {key: values[key] for key in own}})


Member = Annotated[MemberSettings, PlainValidator(_parse_member), PlainSerializer(MemberSettings.written)]


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings(RecipeSettings):
    members: Several[Member] = tuple(MemberSettings(name=f"{name}.tv_in1k") for name in PAPER_MEMBERS)
    """timm names, or mappings of `name` and optionally `alias`, `weights` and any of the settings above."""
    stack_epochs: int = field(default=15, metadata={"ge": 0})
    """Epochs of the stacking neuron."""
    stack_learning_rate: float = field(default=1e-3, metadata={"gt": 0})
    """The stacking neuron's rate."""
    workers_per_member: int = field(default=1, metadata={"ge": 1})
    """More than one trains each member with DistributedDataParallel."""


Backbone = Annotated[
    BackboneSettings,
    PlainValidator(
        lambda written: build(BackboneSettings, written if isinstance(written, Mapping) else {"name": written})
    ),
    PlainSerializer(BackboneSettings.written),
]
_AUTO = BeforeValidator(lambda written: None if written == "auto" else written)


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    minutes: float = field(default=10, metadata={"gt": 0})
    """From the command's start to its report, downloads aside. Raising it continues the run for the difference."""
    backbones: Annotated[Several[Backbone] | None, _AUTO] = None
    """timm names, `hf-hub:OWNER/NAME`, or mappings of `name`, `weights` (a file or an earlier run) and optionally
    `alias`. Default, or `auto`: the [portfolio](fit.md#backbones)."""
    max_networks: int = field(default=5, metadata={"ge": 1})
    """In the final model, or in each fold's. It bounds the cost of predicting."""
    class_weights: Literal["none", "balanced"] | None = None
    """In the heads, the first fine-tunings and the stack. Default: `balanced`, or `none` where `selection_metric` is
    `accuracy`."""
    space: Space = field(default_factory=Space)


@dataclass(frozen=True, kw_only=True)
class CalibrationSettings:
    temperature: bool = False
    """Scale each model's probabilities by a temperature, fitted on validation. In `fit` the default is true."""
    sensitivity: float | None = field(default=None, metadata={"gt": 0, "le": 1})
    """Of two classes: answer by the threshold that finds this share of the positive class on validation."""
    balance: bool | None = None
    """Without `sensitivity`: shift the decision, on validation, until every class counts alike. The probabilities stay
    as they are. Default: in `fit` and an ensemble, where one class has twice the training images of another and
    `selection_metric` is not `accuracy`."""

    @property
    def is_wanted(self) -> bool:
        return self.temperature or self.sensitivity is not None

    def check(self, classes: Sequence[str]) -> None:
        if self.sensitivity is not None and len(classes) != 2:
            raise InputError(
                f"calibration.sensitivity needs two classes, but there are {len(classes)}: {some(classes, 10)}."
            )


@dataclass(frozen=True, kw_only=True)
class ResourceSettings:
    gpus_per_trial: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    """The share of a GPU for each trial or member's worker; 0 trains on CPUs. `auto` uses GPUs where there are any,
    and lets small networks share one."""
    cpus_per_trial: Literal["auto"] | Annotated[int, Field(ge=1)] = "auto"
    """Threads for each trial or member's worker. `auto` is one, or more where cores would idle or memory run out."""
    max_hours: float | None = field(default=None, metadata={"gt": 0})
    """End the command after this long, ready to continue."""
    wait_minutes: float = field(default=30, metadata={"gt": 0})
    """End the command if a cluster grants nothing for this long."""
    checkpoint_seconds: float = field(default=120, metadata={"ge": 0})
    """Save a checkpoint at the first end of an epoch after this long."""


@dataclass(frozen=True, kw_only=True)
class TrackingSettings:
    experiment: str = "raytrain"
    """The MLflow experiment."""
    log_model: bool = True
    """Log the recommended model of `fit` or an ensemble, weights included, as an MLflow model."""


@dataclass(frozen=True, kw_only=True)
class ReportSettings:
    automatic: bool = True
    """Build the report at the end of a run. `raytrain report` always builds it."""
    margin: float = field(default=0.01, metadata={"gt": 0, "lt": 1})
    """The loss of accuracy, as a fraction, within which a rule counts as non-inferior. Fix it before you look."""


class Settings(BaseModel):
    model_config = STRICT | {"frozen": True}

    seed: int = Field(default=0, ge=0, lt=2**32)
    """Decides the split, and each cell's and member's own seed."""
    precision: Precision = "auto"
    """`auto` is bf16 or fp16 where the hardware computes in it. Final predictions are always made in fp32."""
    selection_metric: SelectionMetric = "balanced_accuracy"
    """The validation score that chooses checkpoints, members and winners. The papers use `accuracy`."""
    data: DataOptions = DataOptions()
    fit: FitSettings = FitSettings()
    grid: GridSettings = GridSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    resources: ResourceSettings = ResourceSettings()
    tracking: TrackingSettings = TrackingSettings()
    report: ReportSettings = ReportSettings()
    _section: Section = "grid"

    @property
    def section(self) -> Section:
        return self._section

    @property
    def image_size(self) -> int:
        assert self.data.image_size, "load_settings resolves it for the job"
        return self.data.image_size

    @property
    def usual_class_weights(self) -> Literal["none", "balanced"]:
        """Those that serve the selection metric."""
        return "none" if self.selection_metric == "accuracy" else "balanced"

    def written(self) -> dict[str, Any]:
        """All that bears on the job, as it is written in a settings file."""
        return self.model_dump(mode="json", exclude={str(name) for name in IMAGE_SIZES if name != self.section})
