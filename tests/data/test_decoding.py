import io
import json
import tracemalloc
from dataclasses import asdict

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.pixels import apply_modality_lut, apply_windowing

from raytrain.data import Preprocessing, read_image
from raytrain.errors import InputError
from raytrain.files import locate
from tests.data.samples import COLOUR, GREY, RAMP, SAMPLES, column, dicom, encoded, load, noise


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (RAMP.astype(np.uint16) * 257, "PNG"),
        (RAMP.astype(np.uint16) * 16, "TIFF"),
        (RAMP.astype(np.int32) * 8 - 1024, "TIFF"),
        (RAMP.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_deep_images_are_scaled_and_not_clipped(values, format):
    assert np.array_equal(read_image(encoded(Image.fromarray(values), format), GREY)[..., 0], RAMP)


def test_a_fixed_intensity_range_survives_json_and_replaces_the_images_own():
    fixed = Preprocessing(16, 1, intensity_range=(0, 510))
    assert Preprocessing(**json.loads(json.dumps(asdict(fixed)))) == fixed
    pixels = read_image(encoded(Image.fromarray(np.full((16, 16), 200, np.uint16))), fixed)
    assert (pixels == 100).all()


@pytest.mark.parametrize(("mode", "format"), [("P", "PNG"), ("RGBA", "PNG"), ("CMYK", "TIFF"), ("RGB", "BMP")])
def test_red_is_red_in_every_mode(mode, format):
    assert (read_image(encoded(Image.new("RGB", (9, 9), "red").convert(mode), format), COLOUR) == (255, 0, 0)).all()


def test_what_is_transparent_is_black():
    assert not read_image(encoded(Image.new("RGBA", (9, 9), (200, 10, 10, 0))), COLOUR).any()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_exif_orientation_is_applied_once(format):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    assert np.array_equal(read_image(encoded(Image.fromarray(np.rot90(RAMP)), format, exif=exif), GREY)[..., 0], RAMP)


@pytest.mark.parametrize(("resize", "white_rows"), [("stretch", 16), ("pad", 8), ("crop", 16)])
def test_only_padding_adds_black(resize, white_rows):
    pixels = read_image(encoded(Image.new("L", (64, 32), 255)), Preprocessing(16, 1, resize))
    assert (pixels == 255).all(axis=(1, 2)).sum() == white_rows


def test_dicom_is_rescaled_and_windowed_as_pydicom_does_it():
    content = dicom(RAMP.astype(np.int16) * 8, WindowCenter=[40, 500], WindowWidth=[400, 2000])
    file = pydicom.dcmread(io.BytesIO(content))
    shown = apply_windowing(apply_modality_lut(file.pixel_array, file), file)
    expected = 255 * (shown - shown.min()) / np.ptp(shown)
    assert np.abs(read_image(content, GREY)[..., 0] - expected).max() <= 0.51


def test_monochrome1_is_inverted():
    assert np.array_equal(read_image(dicom(RAMP.astype(np.uint16), "MONOCHROME1"), GREY)[..., 0], 255 - RAMP)


@pytest.mark.parametrize("name", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"])
def test_every_lossless_dicom_encoding_gives_the_same_pixels(name):
    assert np.array_equal(
        read_image(SAMPLES / f"MR_small_{name}.dcm", GREY), read_image(SAMPLES / "MR_small.dcm", GREY)
    )


def test_dicom_without_an_extension_is_found_and_names_its_patient(tmp_path):
    for n in range(16):
        path = tmp_path / "ab"[n // 8] / (f"IM{n}" if n % 2 else f"1.2.840.{n}")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(dicom(np.asarray(noise(str(n))), PatientID=f"00{n // 2}"))
    assert column(load(tmp_path), "group")["b/IM9"] == "004"
    (tmp_path / "ward.csv").write_text("patient,label\n" + "\n".join(f"00{p},{'xy'[p % 2]}" for p in range(8)))
    assert column(load(tmp_path / "ward.csv"), "label")["b/IM11"] == "y"


UNREADABLE = {
    "empty": lambda: b"",
    "damaged": lambda: b"<html>Not found</html>",
    "truncated": lambda: encoded(noise("a", 64), "JPEG")[:900],
    "multi-frame file of 2": lambda: encoded(noise("a"), "TIFF", save_all=True, append_images=[noise("b")]),
    "multi-frame file of 3": lambda: dicom(np.zeros((3, 8, 8), np.uint16)),
    "too large": lambda: b"P5 9000 9000 255 ",
}


@pytest.mark.parametrize("reason", UNREADABLE)
def test_an_unreadable_file_is_refused_with_the_reason(reason):
    with pytest.raises(InputError, match=reason):
        read_image(UNREADABLE[reason](), GREY)


def test_dicom_series_folders_are_not_taken_for_too_few_patients(tmp_path):
    for n in range(16):
        path = tmp_path / "ab"[n // 8] / f"series{n % 2}" / f"{n}.dic"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(dicom(np.asarray(noise(str(n))), PatientID=f"p{n // 2}"))
    assert load(tmp_path).table["group"].nunique() == 8


def test_an_oversized_file_is_refused_from_its_header_without_being_read(tmp_path):
    with (tmp_path / "slide.pgm").open("wb") as file:
        file.write(b"P5 9000 9000 255 ")
        file.truncate(file.tell() + 9000 * 9000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="9,000 × 9,000"):
            read_image(locate(tmp_path / "slide.pgm"), GREY)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
