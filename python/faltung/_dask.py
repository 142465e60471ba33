"""Dask arrays: a task for each chunk of the result, which gathers what the engine says it reads.

A task takes large pieces from the chunks themselves. Thin ones are first cut by one task for each
input chunk, so that only those travel between workers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._libraries import as_array
from faltung._native import Axis, Kernel, image_axes
from faltung._options import Array, Options
from faltung._weights import COPY, ComplexKernel

Apply: TypeAlias = Callable[[Array, Kernel | ComplexKernel, Options], Array]
Selection: TypeAlias = slice | NDArray[np.int64]
Cut: TypeAlias = tuple[Selection, Selection]


class _Piece(NamedTuple):
    """What a footprint takes from one chunk along an axis, and where in the footprint it goes."""

    chunk: int
    selection: Selection
    place: slice
    share: float
    """Its length over the chunk's."""


class _Window(NamedTuple):
    """The footprint of one chunk of the result along an axis."""

    outputs: int
    padding: tuple[int, int]
    length: int
    pieces: list[_Piece]


@dataclass(frozen=True)
class _Job:
    """The filter of one chunk. Dask looks into tuples and lists, but not into this."""

    apply: Apply
    kernel: Kernel | ComplexKernel | None
    """None for `pad`, whose kernel is known by its identity."""
    options: Options
    axes: tuple[int, int]
    lengths: tuple[int, int]
    parts: Sequence[tuple[int, int | Cut, Cut]]
    """For each part: which source has it, its number there or how to cut it out, and its place."""

    def __call__(self, *sources: Any) -> Array:
        parts = [
            (sources[i][part] if isinstance(part, int) else _cut(sources[i], self.axes, part), to)
            for i, part, to in self.parts
        ]
        block = parts[0][0]
        if len(parts) > 1:
            shape = list(block.shape)
            shape[self.axes[0]], shape[self.axes[1]] = self.lengths
            block = np.empty_like(max((p for p, _ in parts), key=np.size), shape=shape)
            for part, place in parts:
                _cut(block, self.axes, place)[...] = part
        return self.apply(block, COPY if self.kernel is None else self.kernel, self.options)


def _cut(chunk: Array, axes: tuple[int, int], cut: Cut) -> Array:
    chunk = as_array(chunk, "a chunk of x")
    for axis, selection in zip(axes, cut, strict=True):
        chunk = chunk[(*[slice(None)] * axis, selection)]
    return chunk


def _rims(axes: tuple[int, int], cuts: list[Cut], chunk: Array) -> list[Array]:
    """Copies, since a view would keep the whole chunk in memory."""
    return [_cut(chunk, axes, cut).copy() for cut in cuts]


def _windows(axis: Axis, chunks: Sequence[int]) -> list[_Window]:
    """The result is divided where the input is, as far as the stride allows."""
    starts = list(accumulate(chunks, initial=0))
    cuts = sorted({min(-(-start // axis.stride), axis.output) for start in starts[:-1]})
    windows = []
    for start, stop in pairwise(dict.fromkeys([*cuts, axis.output])):
        before, sources, after = axis.footprint(start, stop)
        owners = np.searchsorted(starts, sources, side="right") - 1
        changes = (np.flatnonzero(np.diff(owners)) + 1).tolist()
        pieces = []
        for first, end in pairwise([0, *changes, len(sources)] if len(sources) else []):
            chunk = int(owners[first])
            own = sources[first:end] - starts[chunk]
            pieces += _runs(chunk, chunks[chunk], own, first)
        empty = _Piece(0, slice(0, 0), slice(0, 0), 0)
        windows.append(_Window(stop - start, (before, after), len(sources), pieces or [empty]))
    return windows


def _runs(chunk: int, side: int, indices: NDArray[np.int64], place: int) -> list[_Piece]:
    """The longest ascending run as a slice, which is quick to copy, and the border around it."""
    ends = np.concatenate([[0], np.flatnonzero(np.diff(indices) != 1) + 1, [len(indices)]])
    longest = int(np.argmax(np.diff(ends)))
    start, stop = ends[longest : longest + 2].tolist()
    selections: list[tuple[int, int, Selection]] = [
        (0, start, indices[:start]),
        (start, stop, slice(int(indices[start]), int(indices[stop - 1]) + 1)),
        (stop, len(indices), indices[stop:]),
    ]
    return [
        _Piece(chunk, selection, slice(place + first, place + end), (end - first) / side)
        for first, end, selection in selections
        if first < end
    ]


def apply(eager: Apply, x: Array, kernel: Kernel | ComplexKernel, options: Options) -> Array:
    """The lazy array whose chunks `eager` computes."""
    from dask.array import Array as DaskArray
    from dask.array import empty_like
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph

    if options.get("out") is not None:
        raise TypeError("a Dask array takes no out: store the result with to_zarr or store")
    if any(map(math.isnan, x.shape)):
        raise ValueError("the sizes of x's chunks are unknown: call x.compute_chunk_sizes()")
    real_kernel = kernel if isinstance(kernel, Kernel) else kernel[0][1]
    down, across = image_axes(x.shape, real_kernel, options | {"cval": 0})
    axes = down.index, across.index
    rows, columns = _windows(down, x.chunks[axes[0]]), _windows(across, x.chunks[axes[1]])
    # From here on the border is data, unless it is constant.
    local = options | {"border": "constant", "anchor": None}
    meta = as_array(x._meta, "x")
    sample = np.empty((0,) * x.ndim, x.dtype)
    dtype = eager(sample, kernel, local | {"mode": "same", "device": None}).dtype

    chunks = list(x.chunks)
    for axis, windows in zip(axes, (rows, columns), strict=True):
        chunks[axis] = tuple(window.outputs for window in windows) or (0,)
    if not (rows and columns):
        return empty_like(x, dtype, shape=tuple(map(sum, chunks)), chunks=tuple(chunks))

    portable = None if kernel is COPY else kernel
    name = f"faltung-{tokenize(x, portable, options)}"
    graph: dict[Any, Any] = {}
    rims: dict[tuple[int, ...], list[Cut]] = {}
    for position in np.ndindex(*map(len, chunks)):
        row, column = rows[position[axes[0]]], columns[position[axes[1]]]
        pieces = list(product(row.pieces, column.pieces))
        whole = {(y.chunk, z.chunk) for y, z in pieces if y.share * z.share > 0.5}
        sources: dict[tuple[Any, ...], int] = {}
        parts = []
        for y, z in pieces:
            owner = list(position)
            owner[axes[0]], owner[axes[1]] = y.chunk, z.chunk
            cut = y.selection, z.selection
            part: int | Cut = cut
            key = (x.name, *owner)
            if (y.chunk, z.chunk) not in whole:
                cuts = rims.setdefault(tuple(owner), [])
                key, part = (f"rims-{name}", *owner), len(cuts)
                cuts.append(cut)
            parts.append((sources.setdefault(key, len(sources)), part, (y.place, z.place)))
        padded = local | {"mode": (row.padding, column.padding)}
        job = _Job(eager, portable, padded, axes, (row.length, column.length), parts)
        graph[name, *position] = (job, *sources)
    for chunk, cuts in rims.items():
        graph[f"rims-{name}", *chunk] = (partial(_rims, axes, cuts), (x.name, *chunk))

    layers = HighLevelGraph.from_collections(name, graph, dependencies=[x])
    return DaskArray(layers, name, tuple(chunks), meta=np.empty_like(meta, dtype))
