"""faltung.vm, on the compiled kernels of the virtual machine's own tests."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from faltung.vm import KernelError, Module

KERNELS = Path(__file__).parents[2] / "crates/vm/tests/kernels"


def load(name):
    return Module((KERNELS / f"{name}.ptx").read_bytes())


def floats(*shape):
    return np.random.default_rng(1).integers(-9, 9, shape).astype(np.float32)


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("order", ["C", "F"])
def test_arrays_are_updated_in_place(check, order):
    a = np.asarray(floats(40, 40), order=order)
    a.flags.writeable = False
    out = np.zeros_like(a)
    load("basic").launch("transpose", (2, 2), (32, 32), [a, out, np.uint64(40)], check=check)
    np.testing.assert_array_equal(out, a.T)


def test_overlapping_arrays_share_device_memory():
    module, data = load("basic"), floats(100)
    doubled = 2 * data
    module.launch("twice", 1, 100, [data, data, np.uint64(100)], check=True)
    np.testing.assert_array_equal(data, doubled)
    with pytest.raises(KernelError, match="data race"):
        module.launch("twice", 1, 99, [data, data[1:], np.uint64(99)], check=True)
    # Neighbours stay apart.
    with pytest.raises(KernelError, match="out-of-bounds"):
        module.launch("twice", 1, 51, [data[:50], data[50:], np.uint64(51)])


def test_a_fault_names_its_place_and_changes_nothing():
    a, out = floats(100), np.zeros(100, np.float32)
    with pytest.raises(KernelError, match=r"offset 400 of .*argument") as caught:
        load("basic").launch("add_unguarded", 2, 64, [a, a.copy(), out])
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.kind, error.block, error.thread) == (
        "out-of-bounds access",
        (1, 0, 0),
        (36, 0, 0),
    )
    assert "ld.global" in (KERNELS / "basic.ptx").read_text().splitlines()[error.line - 1]
    assert f"line {error.line}" in str(error)
    assert not out.any()


def test_checks_and_the_budget_are_options():
    module = load("faults")
    args = [np.arange(0, 256, 2, np.int32), np.zeros(128, np.int32), np.int32(1)]
    module.launch("within_a_warp", 2, 64, args)
    with pytest.raises(KernelError, match="data race"):
        module.launch("within_a_warp", 2, 64, args, check=True)
    with pytest.raises(KernelError, match="after 5000 steps"):
        module.launch("endless", 2, 64, args, steps=5000)


def test_a_struct_is_passed_by_value():
    affine = np.dtype([("tag", "i1"), ("scale", "f8"), ("offsets", "i4", 3)], align=True)
    x, out = floats(6), np.zeros(6)
    load("language").launch("call", 1, 6, [np.array((5, 1.5, [10, 20, 30]), affine)[()], x, out])
    np.testing.assert_array_equal(out, 1.5 * x + [15, 25, 35] * 2)


def test_variables_last_between_launches():
    module, out = load("language"), np.zeros(64, np.int32)
    module.write("weights", np.array([9, 8, 7, 6], np.int16))
    for _ in range(2):
        module.launch("spaces", 1, 64, [np.zeros(64, np.int16), out])
    assert out[2:16:4].tolist() == [9, 8, 7, 6]
    assert module.read("launches", np.uint32).tolist() == [12]
    with pytest.raises(ValueError, match="has 8 bytes"):
        module.write("weights", bytes(9))


def test_output_is_printed_even_before_a_fault(capsys):
    with pytest.raises(KernelError, match="x != 0"):
        load("language").launch("report", 1, 2, [np.array([3, 0], np.int32)])
    assert capsys.readouterr().out.startswith("0:    +3|")


def test_tritons_softmax_with_shared_memory_and_null_pointers():
    x, out = floats(3, 300), np.zeros((3, 300), np.float32)
    args = [x, out, np.int32(300), None, None]
    load("triton_softmax").launch("softmax", 3, 128, args, shared_bytes=64, check=True)
    np.testing.assert_allclose(out, np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), rtol=1e-5)


def test_text_that_cannot_run():
    with pytest.raises(ValueError, match="line 2, column 1"):
        Module("\n__global__ void k() {}")
    with pytest.raises(TypeError, match="the text itself"):
        Module(KERNELS / "basic.ptx")
    module = Module(".entry good() {}\n.entry bad() { frob; }")
    assert (module.kernels, list(module.unsupported)) == (["good", "bad"], ["bad"])
    module.launch("good", 1, 1, [])
    with pytest.raises(ValueError, match=r"line 2.*frob"):
        module.launch("bad", 1, 1, [])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"name": "thrice"}, ValueError, "no kernel is named"),
        ({"grid": -1}, ValueError, "grid must be from 0"),
        ({"grid": (1, 1, 1, 1)}, ValueError, "1 to 3"),
        ({"block": 2048}, ValueError, "the block is"),
        ({"block": 1.5}, TypeError, "integer"),
        ({"shared_bytes": 1 << 20}, ValueError, "shared memory"),
        ({"count": 4}, TypeError, "np.int32"),
        ({"count": np.int32(4)}, ValueError, "argument 2 has 4 bytes"),
        ({"out": floats(8)[::2]}, ValueError, "contiguous"),
        ({"out": np.zeros(4, ">f4")}, TypeError, "little-endian"),
        ({"out": np.zeros(4, object)}, TypeError, "object"),
        ({"out": np.frombuffer(bytes(16), np.float32)}, ValueError, "read-only"),
        ({"out": None}, KernelError, "address 0x0"),
    ],
)
def test_bad_launches(change, error, message):
    call = {
        "name": "twice",
        "grid": 1,
        "block": 4,
        "out": floats(4),
        "count": np.uint64(4),
    } | change
    args = [floats(4), call.pop("out"), call.pop("count")]
    with pytest.raises(error, match=message):
        load("basic").launch(args=args, **call)
