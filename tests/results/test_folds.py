"""Tables and models of made-up runs with three folds."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from raytrain.combining import softmax
from raytrain.config import load_settings
from raytrain.errors import InputError
from raytrain.results.ensemble import derive_ensemble
from raytrain.results.grid import derive_grid
from raytrain.store import RunFolder
from raytrain.store.catalog import Catalog
from raytrain.units import plan_members, plan_trials
from tests.report.made_up import fill_ensemble, fill_grid, start_run

FOLDS = {"data": {"folds": 3}}
GRID = FOLDS | {"grid": {"architectures": ["net"], "learning_rates": [0.001, 0.002, 0.003, 0.004], "max_epochs": 25}}
ENSEMBLE = FOLDS | {"ensemble": {"members": ["a", "b", "c"], "head_epochs": 1, "finetune_epochs": 1, "stack_epochs": 1}}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return derive_grid(fill_grid(start_run(tmp_path_factory.mktemp("runs") / "grid", "grid", GRID)))


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    return derive_ensemble(fill_ensemble(start_run(tmp_path_factory.mktemp("runs") / "run", "ensemble", ENSEMBLE)))


def test_the_first_fold_is_planned_as_a_run_without_folds_and_no_two_units_share_an_id():
    for plan, job in ((plan_trials, "grid"), (plan_members, "ensemble")):
        plain, folded = ([unit.id for unit in plan(load_settings(job, config))] for config in ({}, FOLDS))
        assert folded[::3] == plain
        assert len(set(folded)) == 3 * len(plain)


@pytest.mark.parametrize("alias", ["recommended", "a/fold1"])
def test_an_alias_cannot_take_the_name_of_a_model_of_the_folds(alias):
    with pytest.raises(InputError, match="names a model of the folds"):
        plan_members(load_settings("ensemble", FOLDS | {"ensemble": {"members": [{"name": "a", "alias": alias}]}}))


def test_the_folds_of_a_cell_are_one_pair(grid):
    epochs = grid.trials.astype({"epochs": float}).pivot_table("epochs", "learning_rate", "stopper")
    row = grid.comparison.iloc[0]
    assert (len(grid.trials), row.pairs) == (24, 4)
    assert row.kruskal_p == pytest.approx(stats.kruskal(epochs.entropy, epochs.patience).pvalue)
    assert row.epoch_reduction == pytest.approx(1 - epochs.entropy.mean() / epochs.patience.mean())


def test_a_pooled_row_scores_all_folds_predictions_together(grid):
    folder, row = RunFolder.open(grid.folder), pd.read_csv(grid.folder / "pooled.csv").iloc[0]
    own = grid.trials.query("learning_rate == @row.learning_rate and stopper == @row.stopper")
    well = np.concatenate([softmax(folder.logits(unit)["test"])[:, 1] for unit in own.record])
    is_well = np.concatenate([folder.images_in("test", fold).label == "well" for fold in own.fold])
    assert row.test_accuracy == pytest.approx(metrics.accuracy_score(is_well, well > 0.5))
    assert row.test_auc == pytest.approx(metrics.roc_auc_score(is_well, well))


@pytest.mark.parametrize(("status", "pairs", "all_pairs"), [(None, 3, 3), ("collapsed", 3, 4), ("diverged", 3, 4)])
def test_a_cell_is_as_bad_as_its_worst_fold(tmp_path, status, pairs, all_pairs):
    folder = start_run(tmp_path / "run", "grid", GRID)
    result = derive_grid(
        fill_grid(folder, lambda cell, _: status if (cell.learning_rate, cell.fold) == (0.002, 1) else "ok")
    )
    assert list(result.comparison.loc[0, ["pairs", "all_pairs"]]) == [pairs, all_pairs]
    assert set(result.pooled.query("learning_rate == 0.002").status) == {status or "unfinished"}


def test_each_fold_of_a_grid_keeps_what_it_validated_best(grid):
    trials, catalog = grid.trials, Catalog.read(grid.folder)
    best = trials.groupby(["stopper", "fold"]).val_balanced_accuracy.transform("max")
    kept = trials[trials.weights_kept]
    assert len(kept) == 6
    assert (kept.val_balanced_accuracy == best[kept.index]).all()
    assert catalog.means["net/entropy"] == [f"net/entropy/fold{fold}" for fold in range(3)]
    chosen = kept.set_index("record").loc[[catalog.networks[name].weights[8:-12] for name in catalog.means[grid.best]]]
    assert list(chosen.val_balanced_accuracy) == list(trials.groupby("fold").val_balanced_accuracy.max())
    assert grid.kept.set_index("model").test_accuracy["recommended"] == pytest.approx(chosen.test_accuracy.mean())


def test_the_pooled_recommendation_is_each_folds_own_choice(tmp_path):
    folder = fill_ensemble(start_run(tmp_path / "run", "ensemble", ENSEMBLE))
    for member in ("b-fold1", "c-fold1"):
        next(folder.path.glob(f"records/{member}*.json")).unlink()
    ensemble = derive_ensemble(folder)
    choices = [combination.recommended for combination in ensemble.combinations.values()]
    assert choices == ["stacked", "a", "stacked"]
    test = ensemble.predictions.query("split == 'test'")
    own = test[test.model == test.fold.map(choices.__getitem__)]
    pooled = pd.read_csv(ensemble.folder / "pooled.csv").set_index(["model", "split"]).loc["recommended", "test"]
    assert own.path.is_unique and len(own) == 180
    assert pooled.accuracy == pytest.approx(metrics.accuracy_score(own.label, own.prediction))
    assert pooled.auc == pytest.approx(metrics.roc_auc_score(own.label == "ill", own.p_ill))
    assert Catalog.read(ensemble.folder).means["recommended"] == [f"{name}/fold{n}" for n, name in enumerate(choices)]


def test_nothing_outside_a_folds_training_and_validation_changes_its_models(tmp_path):
    settings = ENSEMBLE | {"calibration": {"temperature": True, "sensitivity": 0.9}}
    folder = fill_ensemble(start_run(tmp_path / "run", "ensemble", settings))
    other = RunFolder.open(shutil.copytree(folder.path, tmp_path / "other"))
    for member in other.records().values():
        outputs = pd.read_parquet(path := other.path / "records" / f"{member.id}.parquet")
        outputs.loc[(outputs.split == "test") | (member.fold > 0), "logit_well"] *= -1
        outputs.to_parquet(path)
    before, after = derive_ensemble(folder).folds, derive_ensemble(other).folds
    assert before[0].catalog == after[0].catalog
    assert before[1].catalog != after[1].catalog


def test_only_what_every_fold_has_finished_is_pooled(tmp_path):
    result = derive_ensemble(fill_ensemble(start_run(tmp_path / "run", "ensemble", ENSEMBLE), 5))
    assert list(result.metrics.query("model == 'b'").fold.unique()) == [0, 1]
    assert set(result.pooled.model) == {"a", "hard_vote", "soft_vote", "stacked", "recommended"}


def test_a_changed_number_of_folds_is_refused(grid):
    with pytest.raises(InputError, match=r"data\.folds was 3 and is now 1"):
        start_run(grid.folder, "grid", GRID | {"data": {"folds": 1}})
