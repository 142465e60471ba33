"""Measurements against their targets, as Markdown and as JSON."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import geometric_mean
from typing import Any

from bench.measure import Measurement

_GPU_SLACK = 1.05
_MEAN_TARGETS = {("cpu", "A"): 3, ("cpu", "B"): 3, ("cpu", "sweep"): 3, ("cuda", "sweep"): 4}

HEADER = (
    "| Workload | Time | Best peer | Speed-up | Copies | Target | Met | Cold | Allocating |\n"
    "|---|--:|---|--:|--:|--:|---|--:|--:|"
)


def best_peer(row: Measurement) -> tuple[str, float] | None:
    return min(row.peers.items(), key=lambda peer: peer[1], default=None)


def speedup(row: Measurement) -> float | None:
    peer = best_peer(row)
    return peer[1] / row.time if peer and row.time else None


def target(row: Measurement) -> float | None:
    """In seconds; None where it depends on a peer that did not run."""
    if row.workload.target_us is not None:
        return row.workload.target_us / 1e6
    if row.workload.small:
        return row.peers.get("OpenCV")
    if (peer := best_peer(row)) is None or row.floor is None:
        return None
    return 1.2 * row.floor if peer[1] <= 2 * row.floor else peer[1] / 2


def is_met(row: Measurement) -> bool | None:
    if row.time is None:
        return False
    limit, slack = target(row), _GPU_SLACK if row.workload.device == "cuda" else 1
    return None if limit is None else row.time <= limit * slack


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{value:.{(value < 100) + (value < 10)}f} {unit}"


def _ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def line(row: Measurement) -> str:
    peer = best_peer(row)
    cells = [
        row.workload.name,
        duration(row.time) or f"FAILED: {row.failures.get('faltung')}",
        f"{duration(peer[1])} {peer[0]}" if peer else "",
        _ratio(speedup(row)),
        _ratio(row.time / row.floor if row.time and row.floor else None),
        duration(target(row)),
        {True: "yes", False: "**no**", None: ""}[is_met(row)],
        duration(row.cold),
        duration(row.allocating),
    ]
    return f"| {' | '.join(cells)} |"


def mean_speedups(rows: Sequence[Measurement]) -> dict[str, float]:
    """The geometric mean of each group. Small images are a group of their own."""
    groups = defaultdict(list)
    for row in rows:
        if (ratio := speedup(row)) is not None:
            groups["small" if row.workload.small else row.workload.group].append(ratio)
    return {group: geometric_mean(ratios) for group, ratios in groups.items()}


def summary(rows: Sequence[Measurement], *, verbose: bool) -> Iterator[str]:
    """The lines under one device's table."""
    verdicts = [verdict for row in rows if (verdict := is_met(row)) is not None]
    if verdicts:
        yield f"- Targets met: {sum(verdicts)} of {len(verdicts)}."
    for group, mean in mean_speedups(rows).items():
        wanted = _MEAN_TARGETS.get((rows[0].workload.device, group))
        aim = f" (target {wanted}x)" if wanted else ""
        yield f"- Geometric mean speed-up, group {group}: {mean:.2f}x{aim}."
    failures = defaultdict(list)
    for row in rows:
        for name, reason in row.failures.items():
            failures[name, reason].append(row.workload.name)
    for (name, reason), names in failures.items():
        where = names[0] if len(names) == 1 else f"{len(names)} rows"
        yield f"- {name} failed on {where}: {reason}"
    for row in rows if verbose else []:
        times = {"copy": row.floor} | row.peers
        peers = ", ".join(f"{name} {duration(time)}" for name, time in times.items())
        yield f"- {row.workload.name}: {peers}; {' '.join((row.plan or '').split())}"


def as_json(hardware: str, rows: Sequence[Measurement]) -> dict[str, Any]:
    """Times are in seconds."""
    return {
        "hardware": hardware,
        "mean_speedups": mean_speedups(rows),
        "rows": [
            {"name": row.workload.name, **asdict(row)}
            | {"speedup": speedup(row), "target": target(row), "met": is_met(row)}
            for row in rows
        ],
    }
