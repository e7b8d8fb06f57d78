"""DICOM files, as a viewer shows them."""

import io
from typing import TYPE_CHECKING, Any

import numpy as np

from raytrain.data.intensity import Range, check_size, to_eight_bits
from raytrain.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

HEADER_BYTES = 132


def is_dicom(content: bytes) -> bool:
    """Whether `content` has the standard's marker or, like old files without it, starts at a tag of group 8."""
    return content[128:HEADER_BYTES] == b"DICM" or (content[:2] == b"\x08\x00" and content[3:4] == b"\x00")


def patient_of(content: bytes) -> str:
    return _patient(_parse(content)) if is_dicom(content) else ""


def decode(content: bytes, intensity_range: Range | None) -> tuple[np.ndarray, str, str]:
    """The 8-bit pixels, the photometric interpretation and the patient."""
    file = _parse(content)
    from pydicom.pixels import apply_color_lut

    if "Rows" not in file:
        raise InputError("a DICOM file without an image")
    check_size(file.Columns, file.Rows, frames=int(file.get("NumberOfFrames") or 1))
    mode = str(file.PhotometricInterpretation)
    if mode == "PALETTE COLOR":
        colours = apply_color_lut(file.pixel_array, file)[..., :3]
        pixels = to_eight_bits(colours, (0, 255 if colours.max() <= 255 else 65535))
    elif file.SamplesPerPixel == 3:
        pixels = to_eight_bits(file.pixel_array, (0, 2**file.BitsStored - 1))
    else:
        pixels = _grey(file, intensity_range)
    return 255 - pixels if mode == "MONOCHROME1" else pixels, mode, _patient(file)


def _parse(content: bytes) -> "Dataset":
    try:
        import pydicom
    except ImportError as error:
        raise InputError("DICOM needs raytrain's `dicom` extra installed") from error
    file = pydicom.dcmread(io.BytesIO(content), force=True)
    if "TransferSyntaxUID" not in file.file_meta:
        file.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return file


def _patient(file: "Dataset") -> str:
    return str(file.get("PatientID") or "").strip()


def _grey(file: "Dataset", intensity_range: Range | None) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut, apply_voi

    stored = file.pixel_array
    values = apply_modality_lut(stored, _holder(file, "PixelValueTransformationSequence"))
    if intensity_range:
        return to_eight_bits(values, intensity_range)
    display = _holder(file, "FrameVOILUTSequence")
    centre, width = _first(display.get("WindowCenter")), _first(display.get("WindowWidth"))
    if centre is not None and width:
        function = display.get("VOILUTFunction")
        if function == "SIGMOID":
            return to_eight_bits(np.tanh(2 * (values - centre) / width), (-1, 1))
        top = centre + width / 2 - (0 if function == "LINEAR_EXACT" or width <= 1 else 1)  # PS3.3 C.11.2.1.2
        return to_eight_bits(values, (centre - width / 2, top))
    if display.get("VOILUTSequence"):
        bits = display.VOILUTSequence[0].LUTDescriptor[2]
        return to_eight_bits(apply_voi(values.round().astype(np.int64), display), (0, 2**bits - 1))
    if values.dtype == np.uint8 and file.BitsStored == 8:
        return values
    return to_eight_bits(values, _range_without_padding(file, stored, values))


def _holder(file: "Dataset", sequence: str) -> "Dataset":
    """Enhanced files keep their rescale and window in a functional group; others keep them at the top."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if file.get(groups) and file[groups][0].get(sequence):
            return file[groups][0][sequence][0]
    return file


def _first(value: Any) -> float | None:
    return None if value in (None, "") else float(np.ravel(value)[0])


def _range_without_padding(file: "Dataset", stored: np.ndarray, values: np.ndarray) -> Range | None:
    padding = file.get("PixelPaddingValue")
    if not isinstance(padding, int) or not (inside := values[stored != padding]).size:
        return None
    return float(inside.min()), float(inside.max())
