"""Dask arrays: the same result as unchunked, in one process and in several."""

import os
import pickle
import signal as signals
import sys

import dask
import dask.array as da
import numpy as np
import pytest

import faltung
import oracle
from faltung import ndimage, signal
from oracle import KERNEL, assert_close, image


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def computed(lazy):
    """Checks that each chunk is what the array declares."""
    assert isinstance(lazy, da.Array)

    def checked(chunk, block_info):
        assert (chunk.shape, chunk.dtype) == (block_info[None]["chunk-shape"], lazy.dtype)
        return chunk

    return lazy.map_blocks(checked, meta=lazy._meta).compute()


def test_a_halo_wider_than_the_image_wraps():
    x = image((12, 12))
    lazy = faltung.gaussian(da.from_array(x, 6), 5, border="wrap")
    assert lazy.chunks == ((6, 6), (6, 6))
    assert_close(computed(lazy), faltung.gaussian(x, 5, border="wrap", dtype=float))


@pytest.mark.parametrize("seed", range(120))
def test_no_seams(seed):
    rng = np.random.default_rng(seed)
    ndim = 2 + seed % 2
    x = image(rng.integers(1, 14, ndim), rng.choice(["u1", "f4", "f8", "i8"]), seed)
    # Some chunks are empty.
    chunks = [np.diff([0, *sorted(rng.integers(0, n + 1, rng.integers(4))), n]) for n in x.shape]
    axes = tuple(rng.permutation(ndim)[:2].tolist())
    padding = tuple(map(tuple, rng.integers(0, 20, (2, 2)).tolist()))
    mode = ["same", "same", "valid", "full", padding][seed % 5]
    dilation = tuple(rng.integers(1, 3, 2).tolist())
    most = [(x.shape[axis] - 1) // step + 1 for axis, step in zip(axes, dilation, strict=True)]
    kernel = rng.random(rng.integers(1, 12 if mode in ("same", "full") else np.add(most, 1), 2))
    kernel /= kernel.sum()
    options = {
        "mode": mode,
        "axes": axes,
        "border": tuple(rng.choice(list(oracle.BORDERS), 2).tolist()),
        "cval": 7,
        "stride": tuple(rng.integers(1, 5, 2).tolist()),
        "dilation": dilation,
        "anchor": tuple(rng.integers(0, kernel.shape).tolist()) if mode == "same" else None,
    }
    lazy = da.from_array(x, tuple(tuple(sizes.tolist()) for sizes in chunks))
    expected = oracle.correlate(x, kernel, **options)
    assert_close(computed(faltung.correlate(lazy, kernel, **options)), expected)
    expected = faltung.convolve(x, kernel, dtype=float, **options)
    assert_close(computed(faltung.convolve(lazy, kernel, **options)), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: faltung.pad(x * 2**55, ((1, 9), (0, 3)), ("constant", "wrap"), 2**60 + 1, (1, 2)),
        lambda x: faltung.box(np.where(x > 80, np.nan, x), 3, axes=(0, 2), nan="interpolate"),
        lambda x: faltung.box(x[:, :0], 3, axes=(1, 2)),
        lambda x: faltung.correlate(x[0], KERNEL * 1j, cval=1j, border="constant"),
        lambda x: faltung.gaussian(x[0].astype("f4"), 1, device="vm", dtype="f8"),
        lambda x: ndimage.gaussian_filter(x, (1, 2, 1), order=(0, 1, 0), output=float),
        lambda x: faltung.sobel(x, axes=(1, 2)),
        lambda x: faltung.disk(x, 2, axes=(0, 1), dtype=float),
        lambda x: ndimage.laplace(x, mode="constant", cval=3),
        lambda x: ndimage.uniform_filter1d(x[0, 0], 4, origin=1),
        lambda x: signal.correlate2d(KERNEL, x[0], "valid"),
        lambda x: signal.fftconvolve(x, image((5, 2, 3)), "same", axes=(1, 2)),
    ],
)
def test_every_kind_of_call(call):
    x = image((5, 8, 9), "i8")
    expected, actual = call(x), computed(call(da.from_array(x, (2, 5, 4))))
    assert actual.dtype == expected.dtype
    if expected.dtype.kind == "i":
        np.testing.assert_array_equal(actual, expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-9)


def test_only_the_chunks_that_are_needed_are_read():
    read = []

    def chunk(block_id):
        read.append(block_id)
        return np.ones((4, 4))

    lazy = faltung.sobel(da.map_blocks(chunk, chunks=((4,) * 5,) * 2, meta=np.ones((0, 0))))
    assert not read
    lazy[:4, :4].compute()
    assert sorted(read) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_names_tell_filters_apart():
    x = da.ones((6, 6), chunks=3)
    calls = [
        lambda: faltung.box(x, 3),
        lambda: faltung.box(x, 3, border="wrap"),
        lambda: faltung.box(x, 4),
        lambda: faltung.correlate(x, KERNEL),
        lambda: faltung.convolve(x, KERNEL),
    ]
    assert len({call().name for call in calls * 2}) == len(calls)
    for call in calls:
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(call())), call())


def test_refusals():
    x = da.ones((6, 6), chunks=3)
    with pytest.raises(TypeError, match="takes no out"):
        faltung.box(x, 3, out=np.empty((6, 6)))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        faltung.box(x[x[:, 0] > 0], 3)
    with pytest.raises(TypeError, match="mask"):
        faltung.box(da.ma.masked_less(x, 0), 3)
    with pytest.raises(TypeError, match="mask"):
        faltung.box(x.map_blocks(np.ma.asarray, meta=x._meta), 3).compute()
    with pytest.raises(ValueError, match="7x7 kernel does not fit in the 6x6"):
        faltung.box(x, 7, mode="valid")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGKILL")
def test_zarr_to_zarr_survives_a_killed_worker(tmp_path):
    import zarr
    from distributed import Client, LocalCluster

    x, source, target = image((192, 192)), tmp_path / "in.zarr", tmp_path / "out.zarr"
    zarr.create_array(source, data=x, chunks=(32, 32))
    victim = tmp_path / "victim"

    def die_midway(chunk):
        """Kills the worker that first finds a third of the result on disk."""
        if len(list(target.glob("c/*/*"))) >= 12:
            try:
                with victim.open("x") as note:
                    note.write(str(os.getpid()))
            except FileExistsError:
                return chunk
            os.kill(os.getpid(), signals.SIGKILL)
        return chunk

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(
            n_workers=3, threads_per_worker=1, local_directory=tmp_path, **settings
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = set(client.run(os.getpid).values())
        blurred = faltung.gaussian(da.from_zarr(source), 3, border="wrap")
        blurred.map_blocks(die_midway, meta=blurred._meta).to_zarr(target)
    assert int(victim.read_text()) in workers
    assert_close(zarr.open_array(target)[...], faltung.gaussian(x, 3, border="wrap", dtype=float))
