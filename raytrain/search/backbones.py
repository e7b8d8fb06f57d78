"""The backbones that a search draws on."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from raytrain.config import Settings
from raytrain.config.schema import BackboneSettings
from raytrain.errors import InputError
from raytrain.models.architectures import Shape
from raytrain.models.classifier import Classifier
from raytrain.models.footprint import Footprint, measure, shapes_only
from raytrain.models.pretrained import normalisation_of
from raytrain.training.recipes import USUAL_FINETUNING
from raytrain.units.preflight import blaming

PORTFOLIO = {
    "mobilenetv3_large_100.ra_in1k": (1e-3, 0.9),
    "vit_small_patch14_dinov2.lvd142m": (5e-5, 0.75),
    "convnext_tiny.fb_in22k": (2e-4, 0.8),
    "vit_base_patch14_dinov2.lvd142m": (4e-5, 0.75),
    "convnext_base.fb_in22k": (1.5e-4, 0.85),
}
"""The default backbones, the cheapest first, with the learning rate and the layer decay to begin with."""
LARGE = tuple(PORTFOLIO)[3:]
"""Used only where there is time for them at the full image size."""
IMAGE_SIZES = (96, 128, 160, 192, 224)


@dataclass(frozen=True)
class Backbone:
    settings: BackboneSettings
    sizes: list[int]
    """Those that it may be given, from the smallest."""
    footprint: Footprint
    """At the largest."""
    learning_rate: float
    layer_decay: float
    is_optional: bool

    def work(self, size: int) -> float:
        return self.footprint.work * (size / self.sizes[-1]) ** 2


def wanted_backbones(settings: Settings) -> tuple[BackboneSettings, ...]:
    given = settings.fit.backbones
    return given or tuple(BackboneSettings(name=name) for name in PORTFOLIO)


def examine(wanted: BackboneSettings, settings: Settings, num_classes: int, weights: Path | None = None) -> Backbone:
    """Build it once, so that a bad one is refused before anything trains. Without `weights` that takes no memory."""
    full, domain = settings.image_size, settings.fit.space.image_size
    sizes = sorted({*(size for size in IMAGE_SIZES if size < full), full})
    if domain:
        sizes = sorted({*domain.values} if domain.kind == "choice" else {*domain.values, *map(domain.nearest, sizes)})
    if sizes[-1] > full:
        raise InputError(f"fit.space.image_size goes up to {sizes[-1]}, so data.image_size must too. It is {full}.")
    shape = Shape(num_classes, 3, sizes[-1])
    with blaming(wanted.label, shape), shapes_only(unless=bool(weights)):
        model = Classifier(wanted.name, shape, sizes[-1], weights)
        footprint = measure(model, shape)
    patch = getattr(getattr(model.network, "patch_embed", None), "patch_size", (1,))[0]
    sizes = sorted({patch * max(1, round(size / patch)) for size in sizes})
    if wanted.name not in PORTFOLIO:
        sizes = [size for size in sizes[:-1] if _takes(wanted.name, size)] + sizes[-1:]
    usual = PORTFOLIO.get(wanted.name) or USUAL_FINETUNING[normalisation_of(model.network)]
    return Backbone(wanted, sizes, footprint, *usual, is_optional=not settings.fit.backbones and wanted.name in LARGE)


def _takes(name: str, size: int) -> bool:
    """Some networks are built for one size."""
    with suppress(Exception), shapes_only():
        return bool(Classifier(name, Shape(2, 3, size), size))
    return False
