"""Threads, the GIL and forks."""

import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import faltung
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


def test_calls_from_many_threads():
    sigmas = np.linspace(0.5, 2, 24).tolist() * 2
    with ThreadPoolExecutor(6) as pool:
        for sigma, result in zip(sigmas, pool.map(blur, sigmas), strict=True):
            np.testing.assert_array_equal(result, blur(sigma))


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


@pytest.mark.skipif(sys.platform == "win32", reason="it has no interval timer")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("method", "side"), [("direct", 63), ("fft", 31)])
def test_ctrl_c_ends_a_long_call(method, side, threads):
    # The input takes no memory, and the output only where it is written.
    x, out = np.broadcast_to(np.float32(1), (1 << 20, 1024)), np.zeros((1 << 20, 1024), np.uint8)
    kernel = image((side, side))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    faltung.set_threads(threads)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            faltung.correlate(x, kernel, method=method, out=out)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        faltung.set_threads(None)
    assert not out[::4096].all()
    np.testing.assert_array_equal(faltung.correlate(x[:9], kernel, method=method, dtype="u1"), 255)
