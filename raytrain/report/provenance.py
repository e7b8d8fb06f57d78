"""What both reports say about the data, the machine and the way to run it again."""

import shlex
from collections.abc import Iterable, Mapping

import pandas as pd

from raytrain.data.notes import count
from raytrain.evaluation.bootstrap import RESAMPLES
from raytrain.report.departures import departures_table
from raytrain.report.document import Code, Section, Table
from raytrain.report.wording import listed, percent, sentences, span, when, whole
from raytrain.store import RunFolder
from raytrain.training.recipes import Recipe

SPLIT_NAMES = {"train": "Training", "val": "Validation", "test": "Test"}
LEAKS = {"patient": "a patient", "identical": "identical pixels", "near_copy": "a near-copy"}


def has_patients(folder: RunFolder) -> bool:
    return bool(folder.audit["patients_from"])


def resampled_unit(folder: RunFolder) -> str:
    return "patients" if has_patients(folder) else "images"


def describe_accuracy(folder: RunFolder, scores: pd.Series) -> str:
    patients = when(has_patients(folder), f" of {count(folder.audit['patients']['test'], 'patient')}")
    interval = (
        f"95% interval {span(scores.accuracy_low, scores.accuracy_high, percent)}"
        if scores.accuracy_low < scores.accuracy_high
        else "the same in nearly every resample, so the bootstrap gives no interval"
    )
    images = count(len(folder.images_in("test")), "test image")
    return f"Its accuracy on {images}{patients} is {percent(scores.accuracy)} ({interval})."


def patients_caveat(folder: RunFolder) -> str:
    caveat = "No patient ids were used: if a patient has several images, scores are too high and intervals too narrow."
    return when(not has_patients(folder), caveat)


def subtitle(folder: RunFolder) -> str:
    info, num_images = folder.info, (folder.images.split != "excluded").sum()
    return f"{folder.path.name} · {num_images:,} images in {len(info.classes)} classes · begun {info.created[:10]}"


def run_warnings(folder: RunFolder, statuses: pd.Series, noun: str) -> list[str]:
    warnings = []
    missing = statuses[statuses.isin(["failed", "unfinished"])].value_counts().sort_index()
    if len(missing):
        warnings.append(
            f"Unfinished run: {missing.sum()} of {count(len(statuses), noun)} missing "
            f"({listed(f'{number} {status}' for status, number in missing.items())}). "
            "Running the same command again takes them up, and may change every figure below."
        )
    if folder.audit["leakage_kept"]:
        warnings.append(
            "Leakage was kept (data.leakage: keep): patients or images lie on both sides of a split, so the scores "
            "below are too high. They serve to reproduce a published figure, not to judge a model."
        )
    return warnings


def describe_data(folder: RunFolder) -> str:
    """The opening of a methods paragraph."""
    info, sizes = folder.info, [len(folder.images_in(split)) for split in SPLIT_NAMES]
    size, colour = info.preprocessing.image_size, "grey" if info.preprocessing.channels == 1 else "colour"
    return sentences(
        f"The {sum(sizes):,} images of {len(info.classes)} classes were read in {colour} at {size}×{size} pixels, with "
        f"{sizes[0]:,} for training, {sizes[1]:,} for validation and {sizes[2]:,} for testing.",
        "No patient ids were used, so each image was treated as independent."
        if not has_patients(folder)
        else "Some patients or images were in more than one set."
        if folder.audit["leakage_kept"]
        else "No patient was in more than one set.",
    )


def describe_optimizer(recipe: Recipe) -> str:
    name = {"adam": "Adam", "adamw": "AdamW", "sgd": f"SGD with momentum {recipe.momentum:g}"}[recipe.optimizer]
    details = [
        f"batch size {recipe.batch_size}",
        when(recipe.weight_decay, f"weight decay {recipe.weight_decay:g}"),
        when(recipe.class_weights == "balanced", "classes weighted by the inverse of their counts"),
    ]
    return f"{name} ({', '.join(filter(None, details))})"


def describe_intervals(folder: RunFolder) -> str:
    return (
        f"Intervals for a model's scores are the middle 95% of {RESAMPLES:,} bootstrap resamples of the "
        f"{resampled_unit(folder)}. No model was chosen on the test set."
    )


def closing_sections(folder: RunFolder, methods: Iterable[str], units: pd.DataFrame) -> list[Section]:
    """`units` has the `device` and `precision` of all that was trained."""
    audit, departures = folder.audit, departures_table(folder.settings, folder.info.job)
    notes = [*(f"Warning: {warning}" for warning in audit["warnings"]), sentences(*audit["decisions"])]
    return [
        Section("Data audit", [*filter(None, notes), _split_table(folder), _checks_table(folder)]),
        Section("Methods", [*methods, departures if departures.rows else "No setting departs from the paper."]),
        Section(
            "Reproducing",
            [
                "This command makes the run, or continues it. The run folder's config.yaml has every setting.",
                Code(_an_option_a_line(folder.info.command)),
                _environment_table(folder, units),
            ],
        ),
    ]


def _an_option_a_line(command: str) -> str:
    words = map(shlex.quote, shlex.split(command))
    return " ".join(when(word.startswith("--"), "\\\n  ") + word for word in words)


def _split_table(folder: RunFolder) -> Table:
    counts = pd.DataFrame(folder.audit["counts"])
    totals = {"all images": counts.sum()} | ({"patients": folder.audit["patients"]} if has_patients(folder) else {})
    values = pd.concat([counts, pd.DataFrame.from_dict({name: dict(row) for name, row in totals.items()}, "index")])
    columns = {"Class": values.index} | {name: values[split].map(whole) for split, name in SPLIT_NAMES.items()}
    return Table("splits", "Images in each set.", values.reset_index(names="class"), columns)


def _checks_table(folder: RunFolder) -> Table:
    audit = folder.audit

    def tally(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{name}: {number:,}" for name, number in counts.items()) or "none"

    facts = {
        "File formats": tally(audit["formats"]),
        "Pixel modes": tally(audit["modes"]),
        "Images left out": tally(audit["excluded"]),
        "Repeated images": whole(audit["duplicate_images"]),
        "Sets of identical images with different labels": whole(audit["label_conflicts"]),
        "Near-copies across sets": whole(audit["near_copies"]),
    }
    for kind, what in LEAKS.items():
        is_known = kind != "patient" or has_patients(folder)
        facts[f"Images sharing {what} with a held-out set"] = whole(audit["leakage"][kind]) if is_known else "unknown"
    return _facts_table("audit", "What the checks of the data found.", facts)


def _environment_table(folder: RunFolder, units: pd.DataFrame) -> Table:
    info, used = folder.info, units[["device", "precision"]].dropna().drop_duplicates()
    facts = {
        "Machine that began the run": info.hardware,
        "Trained on": listed(f"{device} in {precision}" for device, precision in used.to_numpy()),
        "Seed": str(folder.settings.seed),
        "Data fingerprint": info.data_fingerprint,
        "Versions": ", ".join(f"{library} {version}" for library, version in info.versions.items()),
    }
    return _facts_table("environment", "Hardware and software.", facts)


def _facts_table(name: str, caption: str, facts: Mapping[str, str]) -> Table:
    values = pd.DataFrame(facts.items(), columns=["item", "value"])
    return Table(name, caption, values, {"Item": list(facts), "Value": list(facts.values())}, name_columns=2)
