import hashlib
import io
from dataclasses import replace

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageOps

from raytrain.data import Preprocessing, read_image
from raytrain.errors import InputError
from tests.data.samples import COLOUR, GREY, RAMP, dicom, encoded, load, said, tiff

RGB = np.dstack([RAMP, RAMP.T, RAMP[::-1]])
TWELVE_BITS = RGB.astype(np.uint16) * 16
NOISE = np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)
LEFT_HALF = np.tile(np.arange(16) < 8, (16, 1))
OLD = {"image_size": 16, "channels": 3, "resize": "stretch", "intensity_range": None}


def grey(content, preprocessing=GREY):
    return read_image(content, preprocessing)[..., 0]


DEEP_COLOUR = {
    "PNG": lambda: imagecodecs.png_encode(TWELVE_BITS),
    "opaque PNG": lambda: imagecodecs.png_encode(np.dstack([TWELVE_BITS, np.full((16, 16), 65535, np.uint16)])),
    "PNG with a 12-bit fourth channel": lambda: imagecodecs.png_encode(TWELVE_BITS[..., [0, 1, 2, 0]].copy()),
    "PNM": lambda: b"P6 16 16 65535 " + TWELVE_BITS.astype(">u2").tobytes(),
    "JPEG 2000": lambda: imagecodecs.jpeg2k_encode(TWELVE_BITS, reversible=True),
    "TIFF": lambda: tiff(TWELVE_BITS, compression="lzw"),
    "big-endian tiled TIFF": lambda: tiff(TWELVE_BITS, byteorder=">", tile=(16, 16)),
    "planar TIFF": lambda: tiff(TWELVE_BITS.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
    "float TIFF": lambda: tiff(TWELVE_BITS.astype(np.float32), photometric="rgb"),
    "five channels": lambda: tiff(TWELVE_BITS[..., [0, 1, 2, 0, 0]], photometric="minisblack", planarconfig="contig"),
    "DICOM": lambda: dicom(TWELVE_BITS, "RGB"),
}


@pytest.mark.parametrize("kind", DEEP_COLOUR)
def test_deep_colour_fills_the_eight_bits_or_follows_a_chosen_range(kind):
    content = bytes(DEEP_COLOUR[kind]())
    assert np.array_equal(read_image(content, COLOUR), RGB)
    chosen = replace(COLOUR, intensity_range=(0, 3 * 4080), shared_range=False)
    assert np.array_equal(read_image(content, chosen), (RGB / 3).round())


@pytest.mark.parametrize(
    "values",
    [RAMP.astype(np.uint32) * 2**24, RAMP.astype(np.int16) - 300, (RAMP - 128.0).astype(np.int8), RAMP * 1e-9 + 1],
    ids=lambda values: values.dtype.name,
)
@pytest.mark.parametrize("byteorder", "<>")
def test_grey_tiffs_of_every_type_keep_their_order_of_values(values, byteorder):
    assert np.array_equal(grey(tiff(values, byteorder=byteorder)), RAMP)


def test_a_tiff_is_inverted_only_if_it_says_that_white_is_zero():
    content = tiff(RAMP.astype(np.float32), photometric="miniswhite")
    assert np.array_equal(grey(content), 255 - RAMP)
    unsaid = content.replace(b"\x06\x01\x03\x00", b"\x07\x01\x03\x00", 1)  # tag 262 becomes 263
    assert np.array_equal(grey(unsaid), RAMP)


def test_a_planar_eight_bit_tiff_is_read_in_colour():
    content = tiff(RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    assert np.array_equal(read_image(content, COLOUR), RGB)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns_a_picture(orientation):
    image = Image.fromarray(RAMP)
    image.getexif()[274] = orientation
    content = tiff(RAMP.astype(np.uint16), extratags=[(274, "H", 1, orientation)])
    assert np.array_equal(grey(content), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("fourth", [NOISE // 32, NOISE, 0 * NOISE], ids=["dim", "bright", "empty"])
@pytest.mark.parametrize("declared", ["unassalpha", "assocalpha", "unspecified"])
def test_a_measured_fourth_channel_is_not_alpha(fourth, declared):
    assert np.array_equal(read_image(tiff(np.dstack([RGB, fourth]), extrasamples=[declared]), COLOUR), RGB)


def test_a_dim_fourth_channel_in_a_png_is_not_alpha():
    assert np.array_equal(read_image(encoded(Image.fromarray(np.dstack([RGB, NOISE // 32]))), COLOUR), RGB)


@pytest.mark.parametrize("alpha", [255 * LEFT_HALF, 128 + 0 * RAMP, RAMP // 16 * 17], ids=["mask", "even", "fade"])
@pytest.mark.parametrize("format", ["TIFF", "PNG"])
def test_real_alpha_fades_to_black_as_in_pillow(alpha, format):
    image = Image.fromarray(np.dstack([RGB, alpha.astype(np.uint8)]))
    expected = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image).convert("RGB")
    assert np.array_equal(read_image(encoded(image, format), COLOUR), expected)


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, tiff])
def test_what_is_transparent_in_deep_colour_is_black(encode):
    content = bytes(encode(np.dstack([TWELVE_BITS, 65535 * LEFT_HALF]).astype(np.uint16)))
    assert np.array_equal(read_image(content, replace(COLOUR, intensity_range=(0, 4080))), RGB * LEFT_HALF[..., None])


def test_skipped_channels_are_reported(tmp_path):
    for n in range(16):
        (tmp_path / "ab"[n % 2]).mkdir(exist_ok=True)
        pixels = np.random.default_rng(n).integers(0, 256, (16, 16, 4), np.uint8)
        (tmp_path / "ab"[n % 2] / f"{n}.tif").write_bytes(tiff(pixels))
    assert "Skipped the channels beyond grey or red, green and blue in 16 images" in said(load(tmp_path))


def pages(*arrays, reduced=()):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for number, values in enumerate(arrays):
            writer.write(values, subfiletype=int(number in reduced), metadata=None)
    return buffer.getvalue()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("steps", "reduced"), [((1, 4), [1]), ((4, 1), [0]), ((1, 2, 4), [1, 2]), ((1, 2, 4), [])])
def test_thumbnails_and_pyramid_levels_are_not_frames(dtype, steps, reduced):
    content = pages(*(RGB[::step, ::step].astype(dtype) for step in steps), reduced=reduced)
    assert np.array_equal(read_image(content, COLOUR), RGB)


@pytest.mark.parametrize(
    "content",
    [
        pages(RAMP, RAMP.T, RAMP[::4, ::4], reduced=[2]),
        pages(RAMP, RAMP[:12, :12]),
        pages(RAMP, RAMP[:, :4]),
        tiff(np.stack([RAMP, RAMP]), imagej=True, truncate=True),
    ],
    ids=["with a thumbnail", "a little smaller", "another shape", "ImageJ"],
)
def test_a_tiff_of_several_pictures_is_refused(content):
    with pytest.raises(InputError, match="multi-frame file of 2 frames"):
        read_image(content, GREY)


def with_lut(entries, bits, data):
    lut = pydicom.Dataset()
    lut.add_new("LUTDescriptor", "US", [entries, 0, bits])
    lut.add_new("LUTData", "OW" if isinstance(data, bytes) else "US", data)
    return dicom(RAMP.astype(np.uint16) * 16 + 15, VOILUTSequence=[lut], RescaleIntercept=0)


TABLE = np.arange(4096) // 16


@pytest.mark.parametrize(
    ("bits", "data"),
    [
        (8, TABLE.tolist()),
        (8, TABLE.astype("<u2").tobytes()),
        (8, TABLE.astype("u1").tobytes()),
        (16, (TABLE * 257).astype("<u2").tobytes()),
    ],
    ids=["numbers", "words", "bytes", "16 bits"],
)
def test_a_voi_lut_gives_each_value_its_entry(bits, data):
    assert np.array_equal(grey(with_lut(4096, bits, data)), RAMP)


def test_a_long_palette_of_eight_bit_entries_gives_each_value_its_colour():
    tables = {"Red": TABLE, "Green": 255 - TABLE, "Blue": 0 * TABLE}
    tags = {f"{band}PaletteColorLookupTableData": table.astype("u1").tobytes() for band, table in tables.items()}
    tags |= {f"{band}PaletteColorLookupTableDescriptor": [4096, 0, 8] for band in tables}
    content = dicom(RAMP.astype(np.uint16) * 16, "PALETTE COLOR", **tags)
    assert np.array_equal(read_image(content, COLOUR), np.dstack([RAMP, 255 - RAMP, 0 * RAMP]))


@pytest.mark.parametrize("kind", [kind for kind in DEEP_COLOUR if kind != "DICOM"])
@pytest.mark.parametrize("share", [0.05, 0.8])
def test_a_truncated_deep_file_is_refused(kind, share):
    content = bytes(DEEP_COLOUR[kind]())
    with pytest.raises(InputError):
        read_image(content[: int(share * len(content))], COLOUR)


@pytest.mark.parametrize("window", [{}, {"WindowCenter": -896, "WindowWidth": 256}])
@pytest.mark.parametrize(
    ("photometric", "shape", "is_inverted"),
    [("MONOCHROME2", "INVERSE", True), ("MONOCHROME1", "INVERSE", True), ("MONOCHROME2", "IDENTITY", False)],
)
def test_dicom_is_inverted_at_most_once(photometric, shape, is_inverted, window):
    content = dicom(RAMP.astype(np.uint16), photometric, PresentationLUTShape=shape, **window)
    assert np.array_equal(grey(content), 255 - RAMP if is_inverted else RAMP)


@pytest.mark.parametrize("ends", [(3000, 3500), (3500, 3000)])
def test_a_range_of_padding_is_black_and_sets_no_level(ends):
    stored, expected = RAMP.astype(np.uint16) + 100, RAMP.copy()
    stored[4:12], expected[4:12] = np.linspace(3000, 3500, 16), 0
    tags = {"PixelPaddingValue": ends[0], "PixelPaddingRangeLimit": ends[1]}
    assert np.array_equal(grey(dicom(stored, **tags)), expected)


def test_a_model_saved_by_the_first_decoder_keeps_the_pixels_that_it_learnt_from():
    old = Preprocessing(**OLD)
    assert np.array_equal(read_image(bytes(imagecodecs.png_encode(TWELVE_BITS)), old), TWELVE_BITS >> 8)
    assert read_image(encoded(Image.fromarray(np.dstack([RGB, NOISE // 32])), "TIFF"), old).max() <= 7
    assert np.array_equal(grey(dicom(RAMP.astype(np.uint16), PresentationLUTShape="INVERSE"), old), RAMP)
    assert np.array_equal(grey(encoded(Image.fromarray(RAMP.astype(np.uint16) + 900)), old), RAMP)


def test_digests_of_eight_bit_files_and_of_per_image_scaling_are_those_of_the_pixels(tmp_path):
    expected = {}
    for n in range(16):
        pixels = np.random.default_rng(n).permutation(RAMP.ravel()).reshape(16, 16)
        path = f"{'ab'[n % 2]}/{n}.{'png' if n < 8 else 'tif'}"
        (tmp_path / path).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels if n % 4 < 2 else pixels.astype(np.uint16) * 3 + n).save(tmp_path / path)
        expected[path] = hashlib.sha256(b"L (16, 16)" + pixels.tobytes()).hexdigest()[:32]
    assert dict(load(tmp_path, intensity_range="per_image").table[["path", "digest"]].to_numpy()) == expected
    assert load(tmp_path).table["digest"].isin(expected.values()).sum() == 8
