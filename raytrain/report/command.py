"""The command that made a run, fit to be shared: any part of a path may be a person's name or id."""

import re
import shlex

PLACEHOLDERS = {"--config": "FILE", "--out": "RUN", "--from-grid": "GRID"}
PATHS_IN_SETTINGS = (
    (r"(?<=^data\.image_root=)(?!null$).*", "FOLDER"),
    (r"(?<=\.weights=)(?!null$).*", "FILE"),
    (r"(?<=[{ ]weights: )(?!null[,}]).*?(?=, \w+: |}(?:, |]?$))", "FILE"),
)


def without_paths(command: str) -> str:
    """`raytrain JOB DATA`, then an option on each line."""
    words = shlex.split(command)
    options = zip(words[3::2], words[4::2], strict=False)
    lines = [shlex.join([option, PLACEHOLDERS.get(option) or _setting(value)]) for option, value in options]
    return " \\\n  ".join([shlex.join([*words[:2], "DATA"]), *lines])


def _setting(assignment: str) -> str:
    for pattern, placeholder in PATHS_IN_SETTINGS:
        assignment = re.sub(pattern, placeholder, assignment, flags=re.DOTALL)
    return assignment
