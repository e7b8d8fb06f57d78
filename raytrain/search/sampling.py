"""The settings of fine-tunings: known good ones first, then those that Optuna's TPE proposes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from raytrain.config.space import Domain, Space
from raytrain.search.backbones import Backbone
from raytrain.store.records import UnitRecord

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

KNOWN_GOOD = (
    {"epochs": 8, "min_crop_area": 0.6, "rotation": 15.0, "intensity": 0.25, "weight_decay": 0.01},
    {"epochs": 20, "min_crop_area": 0.9, "rotation": 5.0, "intensity": 0.1, "weight_decay": 0.05},
)
RANDOM_DRAWS = 4
"""For each backbone, before TPE has enough to go by."""


def domains(backbone: Backbone, space: Space) -> dict[str, Domain]:
    rates = Domain("log_uniform", (backbone.learning_rate / 4, 4 * backbone.learning_rate))
    own = {"learning_rate": space.learning_rate or rates, "image_size": Domain("choice", tuple(backbone.sizes))}
    return {key.name: getattr(space, key.name) for key in fields(space)} | own


def known_good(backbone: Backbone, space: Space, class_weights: str) -> list[dict[str, Any]]:
    """As near as the space allows, at the largest image size."""
    usual = {
        "learning_rate": backbone.learning_rate,
        "layer_decay": backbone.layer_decay,
        "class_weights": class_weights,
    }
    usual |= {"image_size": backbone.sizes[-1], "horizontal_flip": True, "vertical_flip": False}
    return [
        {key: domain.nearest((usual | own)[key]) for key, domain in domains(backbone, space).items()}
        for own in KNOWN_GOOD
    ]


def draw(backbone: Backbone, space: Space, earlier: Sequence[UnitRecord], seed: int) -> dict[str, Any]:
    """`earlier` are the backbone's fine-tunings. Those without a score count as the worst."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_DRAWS))
    distributions = {key: _distribution(domain) for key, domain in domains(backbone, space).items()}
    for record in earlier:
        with suppress(ValueError):  # it lies outside the space that is now set
            values, loss = {key: record.recipe[key] for key in distributions}, record.scores.get("val_loss", 1e3)
            study.add_trial(optuna.trial.create_trial(params=values, distributions=distributions, value=loss))
    drawn, allowed = study.ask(distributions).params.items(), domains(backbone, space)
    return {
        key: allowed[key].nearest(float(f"{value:.3g}")) if isinstance(value, float) else value for key, value in drawn
    }


def _distribution(domain: Domain) -> BaseDistribution:
    from optuna import distributions

    if domain.kind == "choice":
        return distributions.CategoricalDistribution(domain.values)
    kind = distributions.IntDistribution if isinstance(domain.values[0], int) else distributions.FloatDistribution
    return kind(domain.values[0], domain.values[1], log=domain.kind == "log_uniform")
