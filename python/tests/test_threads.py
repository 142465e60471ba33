"""Threads, the GIL and forks."""

import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import faltung
from faltung.vm import Module
from oracle import image

X = image((600, 700))


def blur(sigma):
    return faltung.gaussian(X, sigma)


def test_the_thread_count_does_not_change_the_bits():
    cores, expected = faltung.get_threads(), blur(2)
    try:
        faltung.set_threads(1)
        assert faltung.get_threads() == 1
        np.testing.assert_array_equal(blur(2), expected)
    finally:
        faltung.set_threads(None)
    assert faltung.get_threads() == cores


@pytest.mark.parametrize("device", faltung.devices())
def test_calls_from_sixteen_threads(device):
    x = X if device != "vm" else X[:40, :50]
    layer = faltung.Conv2d(image((4, 2, 3, 3)), device=device)

    def call(number):
        # There are more kinds of call than kept plans.
        tensor = image((1, 2, 9, 9 + number % 12))
        return faltung.gaussian(x, 1 + number % 24 / 250, device=device), layer(tensor)

    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(call, range(96)))
    for number, result in enumerate(results):
        np.testing.assert_equal(result, call(number))


def test_the_gil_is_released():
    out, go, ran = np.empty_like(X), threading.Event(), []
    faltung.gaussian(X, 4, out=out)
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    # Now the other thread runs only if this one lets go.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(faltung.gaussian(X, 4, out=out) is out and ran for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by habit")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_does_not_hang():
    expected = blur(3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(faltung.gaussian, (X, 3)).get(timeout=60)
    np.testing.assert_array_equal(result, expected)


@contextmanager
def ctrl_c(threads=None):
    """Interrupts its block soon after the start."""
    if sys.platform == "win32":
        pytest.skip("it has no interval timer")
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    faltung.set_threads(threads)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        faltung.set_threads(None)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("method", "side"), [("direct", 63), ("fft", 31)])
def test_ctrl_c_ends_a_long_call(method, side, threads):
    # The input takes no memory, and the output only where it is written.
    x, out = np.broadcast_to(np.float32(1), (1 << 20, 1024)), np.zeros((1 << 20, 1024), np.uint8)
    kernel = image((side, side))
    with ctrl_c(threads):
        faltung.correlate(x, kernel, method=method, out=out)
    assert not out[::4096].all()
    np.testing.assert_array_equal(faltung.correlate(x[:9], kernel, method=method, dtype="u1"), 255)


def test_ctrl_c_ends_a_layer():
    weight, bias = np.ones((64, 64, 15, 15), np.float32), np.ones(64, np.float32)
    layer = faltung.Conv2d(weight, bias, padding="same")
    x, out = np.zeros((2, 256, 64, 64, 64), np.float32)
    with ctrl_c(threads=2):
        layer(x, out=out)
    assert not out[:, 0, 0, 0].all()


def test_ctrl_c_ends_a_filter_on_the_virtual_machine():
    x, out = np.broadcast_to(np.float32(1), (8192, 4096)), np.zeros((8192, 4096), np.float32)
    with ctrl_c():
        faltung.correlate(x, image((3, 3)), out=out, device="vm")
    assert not out[::512].all()


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("block", [0, 1])
def test_ctrl_c_ends_an_endless_kernel(block, check):
    module = Module(f"""
        .entry spin() {{ .reg .pred %p; .reg .b32 %r;
            mov.u32 %r, %ctaid.x; setp.eq.u32 %p, %r, {block};
            again: @%p bra again; }}""")
    with ctrl_c():
        module.launch("spin", 2, 32, [], check=check, steps=2**63)
