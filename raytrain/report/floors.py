"""What can be scored without looking at an image."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from raytrain.data.shortcuts import FORMAT, SIZE, shortcut_predictions
from raytrain.evaluation.scores import Predictions
from raytrain.report.wording import percent, sentences, when
from raytrain.store import RunFolder
from raytrain.store.folds import HELD_OUT, scores_of

COMMONEST, FORMAT_ALONE, FORMAT_AND_SIZE = "floor: commonest class", "floor: file format", "floor: format and size"
EXPLANATION = "The floors see no pixels: they answer the commonest training class, or go by file format and image size."


def score_floors(folder: RunFolder) -> pd.DataFrame:
    """A row for each `model` and `split`, as in `metrics.csv`. A floor ranks no images, and so has no AUC."""
    rows = []
    for split in HELD_OUT:
        images = folder.images_in(split)
        for name, choices in _choices(folder, split):
            answers = Predictions(np.eye(len(folder.info.classes))[choices], choices)
            rows.append({"model": name, "split": split} | scores_of(folder, images, answers))
    return pd.DataFrame(rows).assign(auc=np.nan, auc_low=np.nan, auc_high=np.nan)


def _choices(folder: RunFolder, split: str) -> Iterator[tuple[str, np.ndarray]]:
    rows = np.flatnonzero(folder.images.split == split)
    commonest = [np.bincount(folder.images_in("train", fold).target).argmax() for fold in range(folder.num_folds)]
    yield COMMONEST, np.array(commonest)[folder.images.fold.iloc[rows]]
    for name, clues in ((FORMAT_ALONE, FORMAT), (FORMAT_AND_SIZE, FORMAT + SIZE)):
        yield name, pd.Index(folder.info.classes).get_indexer(shortcut_predictions(folder.images, rows, clues))


def describe_floors(folder: RunFolder, floors: pd.DataFrame, lowest_accuracy: float) -> str:
    """`lowest_accuracy` is the lower end of the chosen model's interval."""
    test = floors[floors.split == "test"].set_index("model")
    chance = 1 / folder.images_in("test").target.nunique()
    giveaway = (
        f"The files partly give the class away (balanced accuracy up to {percent(test.balanced_accuracy.max())}, where "
        f"chance is {percent(chance)}), and a model may have learnt that."
    )
    return sentences(
        f"Without looking at the images, the commonest class scores {percent(test.accuracy[COMMONEST])}, file format "
        f"alone {percent(test.accuracy[FORMAT_ALONE])}, and format and size {percent(test.accuracy[FORMAT_AND_SIZE])}.",
        when(test.balanced_accuracy_low.max() > chance + 1e-9, giveaway),
        when(lowest_accuracy <= test.accuracy.max(), "The model's interval does not clear the highest floor."),
    )
