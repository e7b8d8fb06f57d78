"""What a report may say about patients: where the ids came from, and no more than was checked."""

from collections.abc import Mapping
from typing import Any

from raytrain.report.phrases import listed, sentences, when


def describe_patients(audit: Mapping[str, Any]) -> str:
    """For the methods. The audit of an older run has no `patient_checks`, so nothing is claimed for them."""
    origin, checks = audit["patients_from"], audit.get("patient_checks") or {}
    in_a_fold = when(len(audit.get("folds", ())) > 1, " of a fold")
    if not origin:
        ids = (
            "No patient ids were used, so each image was treated as independent, and a patient may be in several sets."
        )
    elif not checks:
        ids = f"Patient ids came from {origin}, and were not checked against any other source."
    elif not checks["inferred"]:
        ids = f"Patient ids were taken as given in {origin}."
    elif checks["confirmed_by"]:
        ids = f"Patient ids were inferred from {origin}, and agreed with {listed(checks['confirmed_by'])}."
    else:
        ids = f"Patient ids were inferred from {origin}, and no other source confirmed them."
    if audit["leakage_kept"]:
        return sentences(ids, "Some patients or images were in more than one set.")
    return sentences(
        ids,
        when(origin, f"No id was in more than one set{in_a_fold}."),
        when(checks.get("all_different"), "No two images had the same id, so the split was in effect by image."),
        when(checks.get("ids_joined"), "Ids that shared a scan were treated as one patient."),
    )
