"""DICOM files, as a viewer shows them."""

import io
from typing import TYPE_CHECKING, Any

import numpy as np

from raytrain.data.pixels.intensity import Levels, Scaling, check_size, scale, to_eight_bits
from raytrain.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

HEADER_BYTES = 132


def is_dicom(content: bytes) -> bool:
    """Whether `content` has the standard's marker or, like old files without it, starts at a tag of group 8."""
    return content[128:HEADER_BYTES] == b"DICM" or (content[:2] == b"\x08\x00" and content[3:4] == b"\x00")


def patient_of(content: bytes) -> str:
    return _patient(_parse(content)) if is_dicom(content) else ""


def decode(content: bytes, scaling: Scaling) -> tuple[np.ndarray, Levels, str, str]:
    """The 8-bit pixels, their levels, the photometric interpretation and the patient."""
    file = _parse(content)
    if "Rows" not in file:
        raise InputError("a DICOM file without an image")
    check_size(file.Columns, file.Rows, frames=int(file.get("NumberOfFrames") or 1))
    mode, levels = str(file.PhotometricInterpretation), Levels()
    if mode == "PALETTE COLOR":
        colours = _palette_colours(file, scaling.decoder)
        pixels = to_eight_bits(colours, (0, 255 if colours.max() <= 255 else 65535))
    elif file.SamplesPerPixel != 3:
        pixels, levels = _grey(file, scaling)
    elif file.BitsStored > 8 and scaling.decoder > 1:
        pixels, levels = scale(file.pixel_array, scaling)
    else:
        pixels = to_eight_bits(file.pixel_array, (0, 2**file.BitsStored - 1))
    return pixels, levels, mode, _patient(file)


def _parse(content: bytes) -> Dataset:
    try:
        import pydicom
    except ImportError as error:
        raise InputError("DICOM needs raytrain's `dicom` extra installed") from error
    file = pydicom.dcmread(io.BytesIO(content), force=True)
    if "TransferSyntaxUID" not in file.file_meta:
        file.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return file


def _patient(file: Dataset) -> str:
    return str(file.get("PatientID") or "").strip()


def _grey(file: Dataset, scaling: Scaling) -> tuple[np.ndarray, Levels]:
    from pydicom.pixels import apply_modality_lut

    stored, rescale = file.pixel_array, _holder(file, "PixelValueTransformationSequence")
    values, padding, mirror = apply_modality_lut(stored, rescale), _padding(file, scaling.decoder), None
    # MONOCHROME1 files often say INVERSE too. Both name the same, single inversion.
    is_inverse = file.get("PresentationLUTShape") == "INVERSE" and scaling.decoder > 1
    if is_inverse or file.PhotometricInterpretation == "MONOCHROME1":
        count = 2 ** file.get("BitsStored", 1)
        ends = np.array([0, count - 1]) - (count // 2 if file.get("PixelRepresentation") else 0)
        mirror = float(apply_modality_lut(ends, rescale).sum())
    is_chosen = scaling.intensity_range and not scaling.shared_range
    if is_chosen or not (shown := _as_displayed(file, values, scaling.decoder)):
        return scale(values, scaling, mirror, padding)
    pixels, window = shown
    if mirror is not None:
        pixels, window = 255 - pixels, Levels(mirror - window.high, mirror - window.low)
    if padding is not None and scaling.shared_range:
        pixels = np.where(padding, 0, pixels)
    return pixels, window


def _as_displayed(file: Dataset, values: np.ndarray, decoder: int) -> tuple[np.ndarray, Levels] | None:
    """The pixels and the window, if the file says how to show it."""
    from pydicom.pixels import apply_voi

    display = _holder(file, "FrameVOILUTSequence")
    centre, width = _first(display.get("WindowCenter")), _first(display.get("WindowWidth"))
    if centre is not None and width:
        function = display.get("VOILUTFunction")
        top = centre + width / 2 - (0 if function == "LINEAR_EXACT" or width <= 1 else 1)  # PS3.3 C.11.2.1.2
        window = centre - width / 2, top
        if function == "SIGMOID":
            return to_eight_bits(np.tanh(2 * (values - centre) / width), (-1, 1)), Levels(*window)
        return to_eight_bits(values, window), Levels(*window)
    if display.get("VOILUTSequence"):
        lut, whole = display.VOILUTSequence[0], values.round().astype(np.int64)
        length, first, bits = lut.LUTDescriptor
        mapped = _look_up(whole, lut.LUTDescriptor, lut.LUTData, file) if decoder > 1 else apply_voi(whole, display)
        return to_eight_bits(mapped, (0, 2**bits - 1)), Levels(first, first + (length or 2**16) - 1)
    return (values, Levels()) if values.dtype == np.uint8 and file.BitsStored == 8 else None


def _palette_colours(file: Dataset, decoder: int) -> np.ndarray:
    from pydicom.pixels import apply_color_lut

    if decoder == 1 or "SegmentedRedPaletteColorLookupTableData" in file:
        return apply_color_lut(file.pixel_array, file)[..., :3]
    tables = [file[f"{band}PaletteColorLookupTableData"].value for band in ("Red", "Green", "Blue")]
    return np.dstack([_look_up(file.pixel_array, file.RedPaletteColorLookupTableDescriptor, t, file) for t in tables])


def _look_up(values: np.ndarray, descriptor: list[int], data: Any, file: Dataset) -> np.ndarray:
    """pydicom 3.0 holds the index in the entries' type, so it wraps at 256 in a table of 8-bit entries."""
    length, first = descriptor[0] or 2**16, descriptor[1]
    order = "<u2" if file.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
    table = np.frombuffer(data, order) if isinstance(data, bytes) else np.ravel(data)
    if len(table) == (length + 1) // 2 < length:  # two entries in each word
        table = table.astype("<u2").view(np.uint8)
    return table[:length].take(values.astype(np.int64) - first, mode="clip")


def _holder(file: Dataset, sequence: str) -> Dataset:
    """Enhanced files keep their rescale and window in a functional group; others keep them at the top."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if file.get(groups) and file[groups][0].get(sequence):
            return file[groups][0][sequence][0]
    return file


def _first(value: Any) -> float | None:
    return None if value in (None, "") else float(np.ravel(value)[0])


def _padding(file: Dataset, decoder: int) -> np.ndarray | None:
    """Where the pixels are no part of the scan."""
    stored, value, limit = file.pixel_array, file.get("PixelPaddingValue"), file.get("PixelPaddingRangeLimit")
    if not isinstance(value, int):
        return None
    if decoder == 1:
        return stored == value
    ends = np.array([value, limit if isinstance(limit, int) else value])
    if stored.dtype == np.int16:  # some scanners write -2000 as 63536
        ends = ends.astype(np.int16)
    return (stored >= ends.min()) & (stored <= ends.max())
