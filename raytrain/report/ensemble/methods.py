"""An ensemble's methods, written from its settings."""

from raytrain.config.schema import RecipeSettings, Settings
from raytrain.data.notes import count
from raytrain.report.calibration import calibration_methods
from raytrain.report.departures import USUAL_RATES
from raytrain.report.phrases import METRIC_NAMES, listed, sentences, when
from raytrain.report.provenance import describe_data, describe_intervals, describe_optimizer, has_patients
from raytrain.results.combination import STACK_IMAGES
from raytrain.results.ensemble import EnsembleResult
from raytrain.stopping import Entropy
from raytrain.store import RunFolder
from raytrain.store.folder import GridOrigin
from raytrain.training.schedule import best_checkpoint
from raytrain.units import plan_members

SCHEDULES = {
    "plateau": "cut tenfold after 10 epochs without a better validation score",
    "cosine": "annealed by a cosine",
}


def methods(folder: RunFolder, result: EnsembleResult) -> list[str]:
    settings, grid = folder.settings, folder.info.from_grid
    ensemble, metric = settings.ensemble, METRIC_NAMES[settings.selection_metric]
    images = when(grid, f"up to {STACK_IMAGES:,} images of ") + "the training set"
    training = sentences(
        describe_data(folder),
        _describe_grid(grid) if grid else _describe_fine_tuning(settings, result, metric),
        f"For the hard and the soft vote, members were ranked by validation {metric}, and the number of top members "
        "that validated best was used. The stack, one linear layer over all members' "
        f"{'log-probabilities' if grid else 'logits'}, began at equal weights and was trained on {images} for "
        f"{count(ensemble.stack_epochs, 'epoch')} at a rate of {ensemble.stack_learning_rate:g}, keeping its best "
        "checkpoint.",
        describe_recommending(folder, result),
    )
    return [training, describe_statistics(folder)]


def describe_recommending(folder: RunFolder, result: EnsembleResult) -> str:
    metric = METRIC_NAMES[folder.settings.selection_metric]
    return sentences(
        f"The stack is recommended, unless the 95% interval of another model's lead in validation {metric} is above 0."
        if all(combination.prefers_stack for combination in result.combinations.values())
        else f"The model with the best validation {metric}, then AUC, is recommended.",
        when(
            any(own.offsets for fold in result.folds for own in fold.catalog.calibrations.values()),
            "Each model's decision, but not its probabilities, was then shifted by a logistic recalibration on the "
            "validation images, in which every class weighed the same.",
        ),
        calibration_methods(folder),
    )


def describe_statistics(folder: RunFolder) -> str:
    positive = folder.info.positive_class
    return sentences(
        f"The positive class is {positive}." if positive else "Scores other than accuracy are macro averages.",
        describe_intervals(folder),
        "Ensembles were compared with the member that validated best by paired intervals, and by a sign test.",
        when(has_patients(folder), "A patient's prediction is the mean of the probabilities of their images."),
    )


def _describe_grid(grid: GridOrigin) -> str:
    return (
        f"The members, {listed(dict.fromkeys(member.label for member in grid.members))}, were trained from scratch on "
        f"this same split in the grid {grid.name}, whose report has the recipe. Each is the network that validated "
        "best for its architecture and stopping rule, and none was trained further."
    )


def _describe_fine_tuning(settings: Settings, result: EnsembleResult, metric: str) -> str:
    is_best_of_both = all(
        best_checkpoint(record.histories, settings.selection_metric)
        in (None, (record.selected_stage, record.selected_epoch))
        for record in result.records
    )
    sharing: dict[RecipeSettings, list[str]] = {}
    for member in plan_members(settings):
        if member.fold == 0:
            name = member.network + when(member.network != member.architecture, f" ({member.architecture})")
            sharing.setdefault(member.recipe, []).append(name)
    return sentences(
        "Pretrained networks were given a new head and trained in two stages, after Hernández Santa Cruz (2021).",
        *(_describe_recipe(recipe, names) for recipe, names in sharing.items()),
        f"Each member kept the checkpoint of {'both stages' if is_best_of_both else 'its last stage'} with the best "
        f"validation {metric}.",
    )


def _describe_recipe(recipe: RecipeSettings, names: list[str]) -> str:
    augmentation = recipe.augmentation
    rate = f"{recipe.finetune_learning_rate:g}" if recipe.finetune_learning_rate else f"the usual rate ({USUAL_RATES})"
    stages = [
        when(
            recipe.head_epochs,
            f"the head alone for {count(recipe.head_epochs, 'epoch')} from a rate of {recipe.head_learning_rate:g}, on "
            f"{count(min(recipe.feature_views, recipe.head_epochs), 'view')} of each image",
        ),
        when(
            recipe.finetune_epochs,
            f"all layers for {count(recipe.finetune_epochs or 0, 'epoch')} from {rate}",
        ),
    ]
    changes = [
        when(augmentation.min_crop_area < 1, f"random crops of at least {augmentation.min_crop_area:.0%} of the area"),
        when(augmentation.horizontal_flip, "horizontal flips"),
        when(augmentation.vertical_flip, "vertical flips"),
        when(augmentation.rotation, f"turns of up to {augmentation.rotation:g} degrees"),
        when(augmentation.intensity, f"changes of brightness and contrast of up to {augmentation.intensity:.0%}"),
    ]
    return sentences(
        f"For {listed(names)}, we trained {', then '.join(filter(None, stages))}, using {describe_optimizer(recipe)}.",
        f"The rate was {SCHEDULES[recipe.schedule]}.",
        when(
            recipe.warmup_epochs, f"In the second stage it first rose from zero over {recipe.warmup_epochs:g} epoch(s)."
        ),
        when((recipe.layer_decay or 1) < 1, f"The layer decay was {recipe.layer_decay}."),
        when(recipe.max_gradient_norm, f"Gradients were clipped to a norm of {recipe.max_gradient_norm}."),
        when(any(changes), f"Training images were augmented by {listed(filter(None, changes))}."),
        f"The rule {recipe.stopper.describe(in_full=True)} could end the second stage early." if recipe.stopper else "",
        when(isinstance(recipe.stopper, Entropy), "It is a reconstruction of Karthik and Mahadevappa (2024)."),
    )
