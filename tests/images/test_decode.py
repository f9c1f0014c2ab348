import numpy as np
import pytest
from PIL import Image, ImageFile
from torchvision.datasets.folder import pil_loader

from feedline.bench.photos import generate_photo
from feedline.images.decode import Decoding, decode


def outcome(read):
    try:
        return np.asarray(read()).tobytes()
    except Exception as error:
        return type(error)


def assert_like_torchvision(path):
    assert outcome(lambda: decode(path, Decoding()).pixels) == outcome(lambda: pil_loader(path)), path


@pytest.fixture(scope="module")
def photo():
    return generate_photo(np.random.default_rng(0), 61, 43)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *(("RGB", {"format": "JPEG", "subsampling": n}) for n in range(3)),
        ("RGB", {"format": "JPEG", "progressive": True}),
        ("RGB", {"format": "JPEG", "keep_rgb": True}),
        *((mode, {"format": "JPEG"}) for mode in ("L", "CMYK")),
        *((mode, {"format": "PNG"}) for mode in ("1", "L", "LA", "P", "RGBA")),
        *(("RGB", {"format": name}) for name in ("WEBP", "BMP", "GIF", "TIFF")),
    ],
)
def test_formats_go_by_content(mode, options, photo, tmp_path):
    photo.convert(mode).save(path := tmp_path / "a.jpg", **options)
    assert np.array_equal(decode(path, Decoding()).pixels, pil_loader(path))


@pytest.mark.parametrize("lenient", [False, True])
def test_pillow_decides_on_damaged_jpegs(lenient, photo, tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    photo.save(path := tmp_path / "a.jpg")
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for n in range(400):
        data = bytearray(whole[: rng.integers(len(whole))] if n % 4 == 0 else whole)
        if n % 4:
            data[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(data)
        assert_like_torchvision(path)


def test_the_pixel_limit_holds(photo, tmp_path, monkeypatch):
    photo.save(path := tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(Image.DecompressionBombError):
        decode(path, Decoding())


@pytest.mark.filterwarnings("ignore")
def test_real_test_suites(shared_data):
    paths = [path for path in (shared_data / "formats").rglob("*") if path.is_file()]
    assert len(paths) > 300
    for path in paths:
        assert_like_torchvision(path)
