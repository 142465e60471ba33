"""Long runs hold no more memory than short ones."""

import gc
import resource
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import faltung
from faltung.vm import Module

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

RNG = np.random.default_rng(1)
ON_GPU = any(name.startswith("cuda") for name in faltung.devices())


def noise(*shape):
    return RNG.random(shape, np.float32)


def changing_calls(device, place=np.asarray):
    """Calls on new sizes with new weights, some of which fail."""
    kept = faltung.Conv2d(noise(4, 2, 3, 3), device=device)

    def refused(x):
        with pytest.raises(ValueError, match="does not fit"):
            faltung.correlate(x, noise(30, 3), mode="valid", axes=(2, 3), device=device)

    options = {"axes": (2, 3), "device": device}
    calls = [
        lambda x: faltung.correlate(x, noise(3, 3), **options),
        lambda x: faltung.gaussian(x, 1 + RNG.random() / 10, out=x, **options),
        lambda x: faltung.convolve(x, noise(3, 3), nan="interpolate", **options),
        lambda x: faltung.box(x, 3, dtype="float16", **options),
        lambda x: faltung.Conv2d(noise(4, 2, 3, 3), device=device)(x),
        kept,
        refused,
    ]
    return lambda i: calls[i % len(calls)](place(noise(1, 2, *RNG.integers((9, 17), (17, 33)))))


def held():
    """Python's blocks, and the resident bytes."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return np.array([sys.getallocatedblocks(), pages * resource.getpagesize()])


def assert_no_leak(call, measure=held, allowed=(50, 256 << 10)):
    rounds = []
    for number in range(10_000):
        call(number)
        if number % 1000 == 999:
            rounds.append(measure())
    # A leak shows in every round, and a cache that fills only in some.
    assert (np.median(np.diff(rounds, axis=0), axis=0) < allowed).all(), rounds


# The virtual machine is slow, and Rust's tests cover it.
@pytest.mark.parametrize("device", [name for name in faltung.devices() if name != "vm"])
def test_host_arrays(device):
    assert_no_leak(changing_calls(device))


@pytest.mark.skipif(not ON_GPU, reason="there is no GPU")
def test_arrays_on_the_gpu():
    torch = pytest.importorskip("torch")
    call = changing_calls(None, lambda x: torch.from_numpy(x).cuda())
    assert_no_leak(call, lambda: [*held(), torch.cuda.memory_allocated()], (50, 256 << 10, 512))


def test_launches():
    module = Module((Path(__file__).parents[2] / "crates/vm/tests/kernels/basic.ptx").read_bytes())

    def launch(number):
        x = noise(1 + number % 500)
        module.launch("twice", 1, 32, [x, x, np.uint64(x.size)], check=number % 2 == 0)

    assert_no_leak(launch)


@pytest.mark.skipif(not ON_GPU, reason="there is no GPU")
def test_a_full_gpu():
    torch = pytest.importorskip("torch")
    x = noise(12000, 12000)
    expected = faltung.gaussian(x, 3, border="wrap")
    room, filling = torch.empty(x.size // 2, device="cuda"), []
    try:
        for bits in range(36, 19, -1):
            with suppress(torch.OutOfMemoryError):
                while True:
                    filling.append(torch.empty(1 << bits, dtype=torch.uint8, device="cuda"))
        with pytest.raises(MemoryError):
            faltung.Conv2d(noise(64, 1, 1, 1), device="cuda")(x[:2000].reshape(4, 1, 500, -1))
        del room
        torch.cuda.empty_cache()
        result = faltung.gaussian(x, 3, border="wrap", device="cuda")
    finally:
        filling.clear()
        torch.cuda.empty_cache()
    assert np.abs(result - expected).max() < 2e-5
