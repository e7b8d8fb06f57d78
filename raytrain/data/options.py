"""The `data:` section of the settings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from raytrain.data.pixels.intensity import Scaling
from raytrain.errors import InputError

Resize = Literal["stretch", "pad", "crop"]


@dataclass(frozen=True)
class DataOptions:
    """How images are found, read and split."""

    preferred: ClassVar[Mapping[str, Any]] = {}
    """Values for settings that are not given, to be used only where the data has them: a run's, for another set."""

    image_size: int | None = field(default=None, metadata={"ge": 8, "le": 2048})
    """The side, in pixels, of the square that images are resized to. Default: 100 for a grid, else 224."""

    resize: Resize = "stretch"
    """How an image becomes square: `stretch` it, `pad` it with black, or `crop` its centre."""

    channels: int | None = field(default=None, metadata={"ge": 1, "le": 3})
    """1 for grey or 3 for colour. Default: colour if more than one image in 1,000 has any."""

    intensity_range: tuple[float, float] | Literal["per_image"] | None = None
    """The values shown as black and white in DICOM, 16-bit and float images, such as `[-1000, 400]` for lungs.
    Default: a DICOM file's own window, else one range from the training images. `per_image` takes each image's own
    lowest and highest value instead of that range, which suits MRI."""

    group_pattern: str | None = None
    """A regular expression searched for in each relative path. Its first group is the patient."""

    group_by: Literal["patient", "image"] = "patient"
    """`image` ignores every patient id. It is right only where each image is of a different patient."""

    leakage: Literal["drop", "error", "keep"] = "drop"
    """What to do when a given split has a patient or an image on two sides: `drop` the offenders from training and
    validation, refuse with an `error`, or `keep` them to reproduce a published figure."""

    near_copies: Literal["separate", "list"] = "separate"
    """`separate` treats an image saved again in another format or size as leakage; `list` only reports it."""

    positive_class: str | None = None
    """Of two classes, the one that sensitivity refers to. Default: the one not named like a negative (`normal`,
    `non…`, `0`), else the rarer."""

    folds: int = field(default=1, metadata={"ge": 1, "le": 100})
    """More than 1 cross-validates: each image is tested in one fold, and everything is trained once for each."""

    given_split: Literal["use", "ignore"] = "use"
    """`ignore` pools a split that comes with the data, its test set included, and draws anew."""

    val_fraction: float | None = field(default=None, metadata={"gt": 0, "lt": 1})
    """The share drawn for validation. Default: 0.15 of all images, 0.2 of `train` where a test set is given, or 0.2 of
    the other folds."""

    test_fraction: float = field(default=0.15, metadata={"gt": 0, "lt": 1})
    """The share drawn for testing, where no test set is given and there are no folds."""

    skip_unreadable: bool = False
    """Leave out missing and unreadable files, and record them in `splits.csv`, instead of refusing to start."""

    image_root: str | None = None
    """The folder that holds a manifest's images: absolute, or relative to the manifest. Default: the manifest's."""

    path_column: str | None = None
    """The manifest's column of image files, if it has no usual name."""

    label_column: str | None = None
    """The manifest's column of classes, if it has no usual name."""

    group_column: str | None = None
    """The manifest's column of patients, if it has no usual name."""

    split_column: str | None = None
    """The manifest's column of `train`, `val` and `test`, if it has no usual name."""

    sheet: str | None = None
    """The sheet to read, where several sheets of a workbook could be the manifest."""

    encoding: str | None = None
    """The encoding of a text manifest, such as `cp1251` or `shift_jis`. Default: UTF-8, UTF-16 or `cp1252`, whichever
    the file is in."""

    def __post_init__(self) -> None:
        if self.channels not in (None, 1, 3):
            raise InputError(f"data.channels is {self.channels}, but must be 1 (grey) or 3 (colour).")
        if (ends := self.scaling.intensity_range) and not -1e300 < ends[0] < ends[1] < 1e300:
            raise InputError(f"data.intensity_range {list(ends)} must be two numbers, the lower first.")
        if self.fractions["train"] < 1e-9:
            raise InputError("data.val_fraction and data.test_fraction add up to 1 or more, leaving none to train on.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"data.encoding {self.encoding!r} is unknown. Try utf-8, cp1252 or utf-16.") from None
        if self.group_pattern is not None:
            _check_pattern(self.group_pattern)
        if self.group_by == "image" and self.group_pattern:
            raise InputError("data.group_by: image ignores patients, so it cannot go with data.group_pattern.")

    @property
    def scaling(self) -> Scaling:
        chosen = None if self.intensity_range == "per_image" else self.intensity_range
        return Scaling(chosen, shared_range=self.intensity_range is None)

    @property
    def fractions(self) -> dict[str, float]:
        """Each split's share where all three are drawn."""
        val = self.val_fraction or 0.15
        return {"train": 1 - val - self.test_fraction, "val": val, "test": self.test_fraction}

    @property
    def training_fractions(self) -> dict[str, float]:
        """The shares of a given training set, or of the other folds, that stay in training and go to validation."""
        val = self.val_fraction or 0.2
        return {"train": 1 - val, "val": val}


def _check_pattern(pattern: str) -> None:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise InputError(f"data.group_pattern '{pattern}' is not a regular expression: {error}.") from None
    if not groups:
        raise InputError(f"data.group_pattern '{pattern}' needs parentheses around the patient, as in '-(\\d+)-'.")
