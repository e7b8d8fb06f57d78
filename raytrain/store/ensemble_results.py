"""An ensemble's tables and models, derived from its members' records."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
from upath import UPath

from raytrain.config.plan import plan_members
from raytrain.evaluation.bootstrap import score_with_intervals
from raytrain.evaluation.scores import METRICS
from raytrain.files import write_csv
from raytrain.stopping import Epoch
from raytrain.store.catalog import Catalog, Network
from raytrain.store.combination import Combination, answer, combination_of
from raytrain.store.folder import RunFolder
from raytrain.store.records import MemberRecord

MEMBER_COLUMNS = [
    *("member", "architecture", "fold", "status", "head_epochs", "finetune_epochs", "selected_stage"),
    *("selected_epoch", "stop_reason", "seconds", "device", "precision", "workers"),
]
METRIC_COLUMNS = ["model", "fold", "split", *(metric + end for metric in METRICS for end in ("", "_low", "_high"))]
EPOCH_COLUMNS = ["member", "stage", "fold", *asdict(Epoch(0))]


@dataclass(frozen=True)
class EnsembleResult:
    folder: UPath
    members: pd.DataFrame
    metrics: pd.DataFrame
    predictions: pd.DataFrame
    epochs: pd.DataFrame
    combination: Combination | None
    """None until a member has finished."""

    @property
    def recommended(self) -> str | None:
        """The model with the best validation score, which `load_model` gives by default."""
        return self.combination.recommended if self.combination else None

    @property
    def is_complete(self) -> bool:
        return bool((self.members.status == "ok").all())


def derive_ensemble(folder: RunFolder) -> EnsembleResult:
    """Combine the members that the settings name and that have finished. Write every table, and `models.json`."""
    planned, finished, failures = plan_members(folder.settings), folder.finished(), folder.failures()
    records = {member.label: folder.record(MemberRecord, member.id) for member in planned if member.id in finished}
    outputs = {label: folder.outputs(record.id) for label, record in records.items()}
    logits = {split: {label: outputs[label][split] for label in records} for split in ("train", "val", "test")}
    combination = combination_of(folder, logits["train"], logits["val"]) if records else None
    catalog = Catalog(
        folder.info.classes,
        folder.info.preprocessing,
        combination.recommended if combination else None,
        {
            label: Network("member", record.architecture, f"weights/{record.id}.safetensors")
            for label, record in records.items()
        },
        combination.combiners if combination else {},
    )
    members = pd.DataFrame(
        [
            {"member": member.label, "architecture": member.architecture, "fold": 0}
            | _outcome(records.get(member.label), failures.get(member.id))
            for member in planned
        ],
        columns=MEMBER_COLUMNS,
    ).convert_dtypes()
    epochs = pd.DataFrame(
        [
            vars(epoch) | {"member": label, "stage": stage, "fold": record.fold}
            for label, record in records.items()
            for stage, history in record.histories.items()
            for epoch in history[1:]
        ],
        columns=EPOCH_COLUMNS,
    )
    metrics, predictions = _score(folder, catalog, logits)
    for name, table in (("members", members), ("epochs", epochs), ("metrics", metrics), ("predictions", predictions)):
        write_csv(folder.path / f"{name}.csv", table)
    catalog.write(folder.path)
    return EnsembleResult(folder.path, members, metrics, predictions, epochs, combination)


def _outcome(record: MemberRecord | None, failure: str | None) -> dict[str, object]:
    if record is None:
        return {"status": "failed" if failure else "unfinished", "stop_reason": failure}
    trained = {stage: history[-1].epoch for stage, history in record.histories.items()}
    return vars(record) | {
        "status": "ok",
        "head_epochs": trained.get(1, 0),
        "finetune_epochs": trained.get(2, 0),
        "seconds": round(sum(epoch.seconds for history in record.histories.values() for epoch in history), 3),
    }


def _score(
    folder: RunFolder, catalog: Catalog, logits: dict[str, dict[str, np.ndarray]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    classes, shares = np.array(catalog.classes), [f"p_{name}" for name in catalog.classes]
    metrics, predictions = [], []
    for model in catalog.names:
        for split in ("val", "test"):
            images, answers = folder.images_in(split), answer(catalog.combiner(model), logits[split])
            targets, groups = images.target.to_numpy(), images.group.to_numpy()
            scores = score_with_intervals(targets, answers, groups, folder.info.positive, folder.settings.seed)
            metrics.append({"model": model, "fold": 0, "split": split} | scores)
            per_class = dict(zip(shares, answers.probabilities.T, strict=True))
            predictions.append(images.assign(model=model, prediction=classes[answers.choices], **per_class))
    columns = ["model", "fold", "split", "path", "label", "prediction", *shares]
    table = pd.concat(predictions, ignore_index=True)[columns] if predictions else pd.DataFrame(columns=columns)
    return pd.DataFrame(metrics, columns=METRIC_COLUMNS), table
