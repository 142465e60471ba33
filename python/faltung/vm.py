"""Runs and checks CUDA kernels without a GPU.

>>> import numpy as np, faltung.vm
>>> module = faltung.vm.Module('''
... .entry fill(.param .u64 data, .param .f32 value) {
...     .reg .b32 %i, %x; .reg .b64 %p;
...     ld.param.u64 %p, [data]; ld.param.f32 %x, [value];
...     mov.u32 %i, %tid.x; mad.wide.u32 %p, %i, 4, %p;
...     st.global.f32 [%p], %x;
... }''')
>>> data = np.zeros(4, np.float32)
>>> module.launch("fill", 1, 3, [data, np.float32(7)], check=True)
>>> data
array([7., 7., 7., 0.], dtype=float32)
"""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from faltung._native import PtxModule

__all__ = ["KernelError", "Module"]

Extents = int | Sequence[int]
Argument = NDArray[Any] | np.generic | bytes | None
Position = tuple[int, int, int]


class KernelError(RuntimeError):
    """A fault in a running kernel. Its text is the whole report.

    `kind` is a phrase such as "data race", `line` the line of PTX, and `block` and `thread` are
    the (x, y, z) of the thread at fault.
    """

    def __init__(
        self, report: str, kind: str, line: int, block: Position, thread: Position
    ) -> None:
        super().__init__(report, kind, line, block, thread)
        self.kind, self.line, self.block, self.thread = kind, line, block, thread

    def __str__(self) -> str:
        return str(self.args[0])


class Module:
    """PTX text, ready to run. Malformed text raises `ValueError`, with its line and column."""

    def __init__(self, ptx: str | bytes) -> None:
        if not isinstance(ptx, str | bytes):
            raise TypeError(f"ptx must be the text itself, not a {type(ptx).__name__}")
        self._native = PtxModule(ptx if isinstance(ptx, str) else ptx.decode(errors="replace"))

    @property
    def kernels(self) -> list[str]:
        """The names of the kernels, as the PTX spells them."""
        return [name for name, _ in self._native.kernels()]

    @property
    def unsupported(self) -> dict[str, str]:
        """For each kernel that cannot run, the line and the instruction that disable it."""
        return {name: reason for name, reason in self._native.kernels() if reason}

    def launch(
        self,
        name: str,
        grid: Extents,
        block: Extents,
        args: Sequence[Argument],
        shared_bytes: int = 0,
        check: bool = False,
        *,
        steps: int | None = None,
    ) -> None:
        """Runs a kernel to its end. What it prints goes to `sys.stdout`.

        `grid` and `block` are an int or up to three, x first. In `args`, a contiguous array is a
        device buffer and is updated in place, a NumPy scalar (a structured one too) or `bytes` is
        passed by value, and `None` is a null pointer.

        Bounds, alignment and deadlocks are always checked. `check` adds races, uninitialised reads
        and unfinished copies. `steps` is the budget that ends an endless loop. A fault raises
        `KernelError` and leaves the arrays as they were.
        """
        if isinstance(args, np.ndarray | bytes):
            raise TypeError("args must be a list or a tuple of arguments")
        args = list(args)
        shape = (
            _extents("grid", grid),
            _extents("block", block),
            _count("shared_bytes", shared_bytes),
        )
        given = [_argument(f"argument {index}", value) for index, value in enumerate(args)]
        budget = None if steps is None else _count("steps", steps, bits=64)
        contents = self._native.launch(name, shape, given, bool(check), budget)
        changed = [
            (index, array, new)
            for index, (array, new) in enumerate(zip(args, contents, strict=True))
            if isinstance(array, np.ndarray) and new is not None
        ]
        # A read-only view may lie within a writeable argument.
        writeable = [array for _, array, _ in changed if array.flags.writeable]
        for index, array, _ in changed:
            if not any(np.may_share_memory(array, other) for other in writeable):
                raise ValueError(f"the kernel wrote to argument {index}, a read-only array")
        for _, array, new in changed:
            if array.flags.writeable:
                np.asarray(array).ravel("A").view(np.uint8)[:] = np.frombuffer(new, np.uint8)

    def read(self, variable: str, dtype: DTypeLike) -> NDArray[Any]:
        """A copy of a `__device__` or `__constant__` variable, which outlasts a launch."""
        return np.frombuffer(self._native.read(variable), _plain(variable, np.dtype(dtype))).copy()

    def write(self, variable: str, value: NDArray[Any] | np.generic | bytes) -> None:
        """Sets the first bytes of a `__device__` or `__constant__` variable."""
        self._native.write(variable, _argument("the value", value)[0])


def _count(what: str, value: SupportsIndex, bits: int = 32) -> int:
    count = operator.index(value)
    if not 0 <= count < 1 << bits:
        raise ValueError(f"{what} must be from 0 to {(1 << bits) - 1}, not {count}")
    return count


def _extents(what: str, value: Extents) -> list[int]:
    extents = list(value) if isinstance(value, Sequence) else [value]
    if not 1 <= len(extents) <= 3:
        raise ValueError(f"{what} must have 1 to 3 extents, not {len(extents)}")
    return [_count(what, extent) for extent in [*extents, 1, 1][:3]]


def _plain(what: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.hasobject or dtype != dtype.newbyteorder("<"):
        raise TypeError(f"{what} must hold little-endian numbers, not {dtype}")
    return dtype


def _argument(what: str, value: object) -> tuple[bytes, int | None]:
    """Its bytes, and their address if it is a buffer."""
    if value is None or isinstance(value, bytes):
        return (bytes(8) if value is None else value), None
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(
            f"{what} must be a NumPy array or a scalar of a known size, such as np.int32(7), "
            f"not {type(value).__name__}"
        )
    _plain(what, value.dtype)
    if isinstance(value, np.generic):
        return value.tobytes(), None
    if not value.flags.forc:
        raise ValueError(f"{what} must be contiguous, since a kernel sees only its memory")
    return np.asarray(value).tobytes("A"), value.ctypes.data
