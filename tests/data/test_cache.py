import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from raytrain.data import DataOptions, find_images, load_dataset, read_image
from raytrain.data.pixels import cache
from raytrain.errors import InputError
from tests.data.samples import classes, column, load, make, noise, save


@pytest.fixture
def root(tmp_path):
    return make(tmp_path / "data", *classes())


@pytest.fixture
def decoded(monkeypatch):
    """The files decoded so far."""
    sources, decode = [], cache.decode
    monkeypatch.setattr(cache, "decode", lambda source, shown: sources.append(source) or decode(source, shown))
    return sources


@pytest.mark.parametrize(("options", "channels"), [({}, 3), ({"channels": 1}, 1), ({"resize": "pad"}, 3)])
def test_the_cache_holds_exactly_what_predict_reads(root, options, channels):
    save(Image.merge("RGB", [noise(band).resize((30, 9)) for band in "rgb"]), root / "ill/colour.jpg")
    dataset = load(root, **options)
    pixels = np.load(dataset.pixels[8])
    assert pixels.shape == (21, 8, 8, channels)
    assert np.array_equal(pixels, [read_image(root / path, dataset.preprocessing) for path in dataset.table["path"]])


def test_grey_pictures_saved_as_rgb_take_one_channel(root):
    save(noise("grey").convert("RGB"), root / "ill/rgb.png")
    assert load(root).preprocessing.channels == 1


def test_each_image_is_decoded_once_for_all_sizes_and_all_loaders(root, decoded):
    def run(seed):
        return load_dataset(root, DataOptions(image_size=8), seed=seed, extra_sizes=(10,))

    with ThreadPoolExecutor(3) as pool:
        datasets = list(pool.map(run, range(3)))
    assert len(decoded) == 20
    assert np.load(datasets[2].pixels[10]).shape == (20, 10, 10, 1)


def test_a_changed_file_is_seen_even_with_its_old_size_and_time(root):
    path = save(noise("before"), root / "ill/x.bmp")
    before, status = load(root), path.stat()
    save(noise("after"), path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = load(root)
    assert after.fingerprint != before.fingerprint
    assert after.pixels[8].name != before.pixels[8].name
    assert before.pixels[8].exists()


def test_moved_data_is_the_same_data(root, tmp_path):
    here, there = load(root), load(shutil.copytree(root, tmp_path / "moved"))
    assert (here.fingerprint, here.pixels[8].name) == (there.fingerprint, there.pixels[8].name)
    assert here.table.equals(there.table)


def test_superseded_caches_are_removed(root):
    files = [load(make(root, f"ill/new{n}.png")).pixels[8] for n in range(5)]
    assert [file.exists() for file in files] == [False, False, True, True, True]


def test_unreadable_files_are_listed_together_or_skipped_and_recorded(root):
    (root / "ill/bad.png").write_text("no")
    (root / "well/gone.png").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"(?s)data.skip_unreadable.*ill/bad.png: damaged.*well/gone.png: no such"):
        load(root)
    dataset = load(root, skip_unreadable=True)
    assert column(dataset, "reason")["well/gone.png"] == "unreadable: no such file"
    assert dataset.audit["excluded"] == {"unreadable": 2}


@pytest.mark.parametrize("side", [9000, 90000])
def test_an_oversized_image_is_refused_before_any_is_decoded(root, decoded, side):
    (root / "well/slide.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(InputError, match=r"(?s)data.skip_unreadable.*well/slide.pgm: too large"):
        load(root)
    assert not decoded
    assert load(root, skip_unreadable=True).audit["excluded"] == {"unreadable": 1}


def test_overlays_are_not_taken_for_scans(root):
    make(root, "ill/0-1a2b3c.gradcam.png", "overlays/1-4d5e6f.gradcam.png")
    assert list(load(root).table["path"]) == classes()
    assert [path.path for path in find_images([root])] == [str(root / path) for path in classes()]


def test_a_passing_failure_is_not_remembered(root, monkeypatch):
    def fail(source, shown):
        raise InputError("the connection dropped")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="connection dropped"):
        patch.setattr(cache, "decode", fail)
        load(root)
    assert len(load(root).rows("excluded")) == 0


def test_data_in_a_bucket_reads_as_it_does_on_disk(root, monkeypatch, decoded):
    import s3fs
    from moto.server import ThreadedMotoServer

    (root / "lists").mkdir()
    (root / "lists/all.csv").write_text("path,label\n" + "\n".join(f"../{p},{p[0]}" for p in classes()))
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        s3fs.S3FileSystem.clear_instance_cache()
        bucket = s3fs.S3FileSystem()
        bucket.mkdir("scans")
        bucket.put(str(root), "scans/data", recursive=True)
        remote = load("s3://scans/data")
        load("s3://scans/data")
        assert len(decoded) == 20
        assert remote.table.equals(load(root).table)
        assert load("s3://scans/data/lists/all.csv").fingerprint == load(root / "lists/all.csv").fingerprint
        first = next(find_images(["s3://scans/data"]))
        assert np.array_equal(read_image(first, remote.preprocessing), np.load(remote.pixels[8])[0])
        bucket.pipe("scans/data/ill/0.png", save(noise("new"), root / "new.png").read_bytes())
        assert load("s3://scans/data").fingerprint != remote.fingerprint
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
        server.stop()


def test_importing_the_layer_loads_no_heavy_library():
    heavy = {"torch", "ray", "mlflow", "pydantic", "sklearn", "scipy", "pydicom", "openpyxl"}
    subprocess.run(
        [sys.executable, "-c", f"import sys, raytrain.data; assert not {heavy} & set(sys.modules)"], check=True
    )
