"""`imread` and `imwrite`."""

from pathlib import Path

import numpy as np
import pytest

import faltung

RANDOM = np.random.default_rng(1)
ROCKET = Path(__file__).parents[2] / "rocket.jpg"


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("a.png", (7, 5, 4), "uint16"),
        ("a.webp", (7, 5, 3), "uint8"),
        ("a.pgm", (7, 5), ">u2"),
        ("a.tif", (2, 60, 5, 3), "float32"),
        ("a.fits", (2, 4, 7, 5), "int16"),
    ],
)
def test_an_array_comes_back(tmp_path: Path, name: str, shape: tuple[int, ...], dtype: str) -> None:
    image = RANDOM.integers(1, 256, shape).astype(dtype)[::-1]
    faltung.imwrite(tmp_path / name, image)
    read = faltung.imread(tmp_path / name)
    assert read.dtype.name == image.dtype.name
    np.testing.assert_array_equal(read, image)


def test_numpy_agrees_on_its_own_format(tmp_path: Path) -> None:
    path = tmp_path / "a.npy"
    for shape in (3, 4), (5, 6, 1), (2, 3, 6, 5), (2, 5, 6, 3):
        array = RANDOM.normal(size=shape)
        np.save(path, np.asfortranarray(array.astype(">f8")))
        np.testing.assert_array_equal(faltung.imread(path), array)
        faltung.imwrite(path, array)
        np.testing.assert_array_equal(np.load(path), array)
    np.testing.assert_array_equal(faltung.imread(path, page=1), array[1])


def test_a_photograph_survives_jpeg(tmp_path: Path) -> None:
    photo = faltung.imread(ROCKET)
    assert photo.shape == (427, 640, 3)
    faltung.imwrite(tmp_path / "a.jpg", photo, quality=98)
    assert np.abs(faltung.imread(tmp_path / "a.jpg") - photo.astype(int)).mean() < 1.5


@pytest.mark.skipif("cuda:0" not in faltung.devices(), reason="there is no GPU")
class TestOnGpu:
    def test_a_photograph_is_read_filtered_and_written(self, tmp_path: Path) -> None:
        photo, expected = faltung.imread(ROCKET, device="cuda"), faltung.imread(ROCKET)
        assert (photo.shape, photo.dtype, photo.device) == (expected.shape, np.uint8, "cuda:0")
        assert np.abs(np.asarray(photo, int) - expected).max() <= 3
        soft = faltung.gaussian(photo, 2, axes=(0, 1))
        assert isinstance(soft, faltung.GpuArray)
        expected = faltung.gaussian(expected, 2, axes=(0, 1)).astype(int)
        for name in "a.jpg", "a.png":
            faltung.imwrite(tmp_path / name, soft)
            assert np.abs(faltung.imread(tmp_path / name) - expected).mean() < 1

    def test_other_formats_keep_their_pages_and_type(self, tmp_path: Path) -> None:
        pages = RANDOM.normal(size=(2, 3, 6, 5))
        np.save(tmp_path / "a.npy", pages)
        np.testing.assert_array_equal(faltung.imread(tmp_path / "a.npy", device="cuda"), pages)

    def test_a_truncated_file_is_an_error(self, tmp_path: Path) -> None:
        (tmp_path / "a.jpg").write_bytes(ROCKET.read_bytes()[:60_000] + b"\xff\xd9")
        with pytest.raises(ValueError, match="truncated"):
            faltung.imread(tmp_path / "a.jpg", device="cuda")

    @pytest.mark.parametrize("name", ["torch", "cupy"])
    def test_other_libraries_share_and_lend_memory(self, tmp_path: Path, name: str) -> None:
        photo = pytest.importorskip(name).from_dlpack(faltung.imread(ROCKET, device="cuda"))
        expected = faltung.imread(ROCKET).astype(int)
        for part in np.s_[:], np.s_[::2, 5:], np.s_[..., 1]:
            faltung.imwrite(tmp_path / "a.jpg", photo[part], quality=100)
            assert np.abs(faltung.imread(tmp_path / "a.jpg") - expected[part]).mean() < 1


def test_errors_name_the_cause_and_write_nothing(tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match=r"No such file or directory: .*missing\.png"):
        faltung.imread(tmp_path / "missing.png")
    with pytest.raises(ValueError, match="not a JPEG"):
        faltung.imread(__file__)
    with pytest.raises(ValueError, match="cpu or cuda"):
        faltung.imread(ROCKET, device="vm")
    with pytest.raises(ValueError, match="cannot hold f64"):
        faltung.imwrite(tmp_path / "a.png", np.zeros((2, 2)))
    with pytest.raises(TypeError, match="complex"):
        faltung.imwrite(tmp_path / "a.tif", np.zeros((2, 2), complex))
    assert not list(tmp_path.iterdir())
