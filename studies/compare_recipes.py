"""Score the recipes that `studies.recipes` trained: as single members, then under each way to combine them.

    python -m studies.compare_recipes studies/covid_logits.parquet

Every score is of the outer fold, which nothing was fitted or chosen on, and is a mean over the folds.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from raytrain.combining import SoftVote, progressive_validation, softmax
from raytrain.statistics.bootstrap import interval, resample_counts
from raytrain.statistics.scores import Predictions, score_resamples
from raytrain.training.recipes import Recipe
from raytrain.training.stack import fit_stack


def log_loss(logits, targets):
    return np.logaddexp(0, np.where(targets, -logits, logits)).mean()


def as_members(logits):
    return {member: column.to_numpy(np.float32)[:, None] for member, column in logits.items()}


def targets_of(logits):
    return logits.index.get_level_values("target").to_numpy()


def log_odds(combiner, logits):
    negative, positive = combiner.probabilities(as_members(logits)).T
    return np.log(positive / negative)


def validated(combiner, val):
    return balanced_accuracy_score(targets_of(val), log_odds(combiner, val) > 0)


def best_member(train, val, test):
    return test[max(val, key=lambda member: validated(SoftVote([member]), val))]


def vote_of_the_best(train, val, test):
    return log_odds(progressive_validation(SoftVote, list(val), lambda vote: validated(vote, val))[0], test)


def vote_of_all(train, val, test):
    return log_odds(SoftVote(list(test)), test)


def stack_on_train(train, val, test):
    splits = [(as_members(logits), targets_of(logits)) for logits in (train, val)]
    recipe = Recipe(batch_size=32, optimizer="adamw", weight_decay=0.01)
    stack, _ = fit_stack(list(val), *splits, recipe=recipe, learning_rate=1e-3, epochs=15, metric="accuracy", seed=0)
    return log_odds(stack, test)


def stack_on_val(train, val, test):
    start, bounds = np.full(val.shape[1], 1 / val.shape[1]), [(1e-6, None)] * val.shape[1]
    return test @ minimize(lambda weights: log_loss(val @ weights, targets_of(val)), start, bounds=bounds).x


def greedy_selection(train, val, test):
    chosen = []
    for _ in range(20):
        chosen.append(min(val, key=lambda member: log_loss(val[[*chosen, member]].mean(axis=1), targets_of(val))))
    return test[chosen].mean(axis=1)


def best_of_all(train, val, test):
    """As raytrain recommends: by validation score, then AUC, among the members, their soft vote and the stack."""

    def merit(candidate):
        answers = candidate(train, val, val)
        return balanced_accuracy_score(targets_of(val), answers > 0), roc_auc_score(targets_of(val), answers)

    members = [lambda train, val, test, member=member: test[member] for member in val]
    return max([*members, vote_of_the_best, stack_on_train], key=merit)(train, val, test)


COMBINERS = [best_of_all, best_member, vote_of_the_best, vote_of_all, stack_on_train, stack_on_val, greedy_selection]


def combined(table, combiner):
    """The combiner's logit for each image of each outer fold."""
    folds = []
    for fold, rows in table.groupby("fold"):
        logits = rows.pivot(index=["split", "image", "patient", "target"], columns="member", values="logit")
        answers = np.asarray(combiner(*(logits.loc[split] for split in ("train", "val", "test"))))
        folds.append(logits.loc["test"].index.to_frame(index=False).assign(fold=fold, logit=answers))
    return pd.concat(folds, ignore_index=True)


def scores(answers):
    """In percent, for the images as they are, and then for resamples of the patients that all recipes share."""
    folds = []
    for fold, rows in answers.groupby("fold"):
        counts = np.vstack([np.ones(len(rows)), *resample_counts(rows.patient.to_numpy(), seed=fold)])
        predictions = Predictions.most_likely(softmax(rows[["logit"]].to_numpy()))
        folds.append(pd.DataFrame(score_resamples(rows.target.to_numpy(), predictions, counts, positive=1)))
    return 100 * sum(folds) / len(folds)


def variants(table):
    """Each recipe under each choice of weights, with and without the mean over an image and its mirror image."""
    both = table.assign(logit=table[["logit", "mirrored"]].mean(axis=1), mirroring=True)
    return pd.concat([table.assign(mirroring=False), both])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logits", help="a file, or the folder that studies.recipes wrote")
    table = variants(pd.read_parquet(parser.parse_args().logits))
    table = table[table.groupby(["recipe", "member"]).fold.transform("nunique") == table.fold.nunique()]

    members = table.query("split == 'test'").groupby(["member", "recipe", "weights", "mirroring"])
    aucs = members.apply(lambda rows: scores(rows).auc[0]).unstack(["weights", "mirroring"])
    print("AUC of single members", aucs.round(1).to_string(), sep="\n")

    table = table[table.member.isin(table.member[table.recipe == "paper"])]
    table = table[table.groupby("recipe").member.transform("nunique") == table.member.nunique()]
    paper = table.query("recipe == 'paper' and weights == 'best' and not mirroring")
    baseline, rows = scores(combined(paper, stack_on_train)).auc, {}
    for variant, own in table.groupby(["recipe", "weights", "mirroring"]):
        if "train" in set(own.split):
            scored = {combiner.__name__: scores(combined(own, combiner)) for combiner in COMBINERS}
            gains = (scored["stack_on_train"].auc - baseline).to_numpy()
            rows[variant] = {name: f"{each.auc[0]:.1f}, {each.accuracy[0]:.1f}" for name, each in scored.items()} | {
                "stack's gain": "{:+.1f} ({:+.1f} to {:+.1f})".format(gains[0], *interval(gains[1:])),
                "seconds": round(own.groupby("member").seconds.mean().sum()),
            }
    print("\nAUC and accuracy of ensembles, and the gain in AUC over the paper's stack, with its 95% interval")
    print(pd.DataFrame(rows).T.to_string())


if __name__ == "__main__":
    main()
