"""Draws time against kernel size from the JSON of `--group sizes`, one panel a device."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

_COLORS = {"faltung": "#c1121f", "copy": "#999999", "OpenCV": "#1d70b8", "NPP": "#1d70b8"}
_COLORS |= {"SciPy": "#2a9d8f", "cuFFT": "#2a9d8f", "libvips": "#e9a000", "libblur": "#7b4fb0"}


def _draw(axes: Axes, title: str, rows: list[dict[str, Any]]) -> None:
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for row in rows:
        side = row["workload"]["kernel"]["size"]
        for name, time in ({"faltung": row["time"], "copy": row["floor"]} | row["peers"]).items():
            # A library is shown by the best of its variants.
            curve = curves[name.split()[0]]
            curve[side] = min(1e3 * time, curve.get(side, float("inf")))
    for name, curve in curves.items():
        width, style = 2.5 if name == "faltung" else 1.3, ":" if name == "copy" else "-"
        axes.loglog(
            list(curve), list(curve.values()), style, c=_COLORS.get(name), lw=width, label=name
        )
    axes.set(title=title, xlabel="side of a dense kernel", ylabel="milliseconds")
    axes.set_xticks([3, 7, 15, 31, 63, 127, 301, 1001])
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.plot", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    panels = defaultdict(list)
    for path in arguments.results:
        for device in json.loads(path.read_text()).values():
            for row in device["rows"]:
                panels[f"{row['name'].split(maxsplit=2)[2]}, {device['hardware']}"].append(row)
    figure = Figure((5.2 * len(panels), 4.3), layout="constrained")
    for nth, (title, rows) in enumerate(panels.items(), 1):
        _draw(figure.add_subplot(1, len(panels), nth), title, rows)
    figure.savefig(arguments.output, dpi=110)


if __name__ == "__main__":
    main()
