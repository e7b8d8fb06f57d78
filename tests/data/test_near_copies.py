import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from raytrain.data.split.near_copies import components, find_near_copies, thumbnail
from tests.data.samples import classes, load, make, save, scan


def families(images):
    thumbnails = np.stack([thumbnail(image) for image in images])
    pairs = find_near_copies(thumbnails, np.arange(len(images)), lambda rows: (images[row] for row in rows))
    return components(len(images), pairs).tolist()


def saved_again(image, quality=60):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def framed(image, side):
    frame = Image.new("L", (256, 256))
    for x, y in np.random.default_rng(0).integers(0, 230, (14, 2)):
        ImageDraw.Draw(frame).rectangle([x, y, x + 30, y + 8], fill=255)
    frame.paste(image.resize((side, side)).point(lambda value: value // 2), (70, 70))
    return frame


def marked(image):
    ImageDraw.Draw(copy := image.copy()).text((20, 20), "L", fill=255)
    return copy


def test_among_many_similar_scans_exactly_the_copies_are_found():
    scans = [scan(str(n)) for n in range(300)]
    assert families(scans + [scans[n].resize((70 + 9 * n, 150)) for n in range(20)]) == [*range(300), *range(20)]


@pytest.mark.parametrize("number", [5, 20, 100])
def test_any_number_of_copies_are_one_family(number):
    scans = [scan(name) for name in "abc"]
    copies = [saved_again(s.resize((100 + n // 2, 120)), 50 + 45 * (n % 2)) for s in scans for n in range(number)]
    assert families(copies) == np.repeat([0, number, 2 * number], number).tolist()


CHANGES = {
    **{turn.name: lambda image, turn=turn: image.transpose(turn) for turn in Image.Transpose},
    "darker": lambda image: image.point(lambda value: 0.6 * value),
    "brighter until it clips": lambda image: image.point(lambda value: min(1.5 * value, 255)),
    "gamma": lambda image: image.point(lambda value: 255 * (value / 255) ** 0.8),
    "marked": marked,
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_augmented_copy_is_found(change):
    scans = [scan(name) for name in "abcde"]
    assert families(scans + [saved_again(CHANGES[change](image), 85) for image in scans]) == [*range(5)] * 2


@pytest.mark.parametrize(("number", "side"), [(2, 96), (2, 160), (40, 64), (300, 96)])
def test_different_scans_in_one_frame_are_apart_and_their_copies_are_still_found(number, side):
    screens = [framed(scan(str(n)), side) for n in range(number)]
    assert families(screens + [saved_again(screen) for screen in screens[:2]]) == [*range(number), 0, 1]


def test_all_copies_of_a_test_scan_leave_training(tmp_path):
    make(tmp_path, *classes("train/"), *classes("test/", 2))
    save(scan("a"), tmp_path / "test/ill/a.png")
    for copy in range(6):
        save(scan("a"), tmp_path / f"train/ill/a{copy}.jpg", quality=95 - 5 * copy)
    assert load(tmp_path).audit["excluded"] == {"leakage: near-copy of a test image": 6}
