"""Checks and times the contenders of one workload, in turns, so that noise hits them all."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import cycle, islice
from statistics import median
from typing import Protocol

import faltung
from bench import reference
from bench.contender import Call, Contender, Peer, faltung_call, ours
from bench.workloads import Workload

_SAMPLE_SECONDS = 2e-3
_WARM_UP_BELOW_SECONDS = 0.03
_SLOW_SECONDS = 0.3


class Device(Protocol):
    """What a module of peers offers."""

    @property
    def PEERS(self) -> Mapping[str, Peer]: ...
    def describe(self) -> str: ...
    def buffers(self, workload: Workload) -> tuple[Sequence[object], Sequence[object]]: ...
    def floors(self, workload: Workload) -> Sequence[Contender]: ...
    def synchronize(self) -> None: ...
    def seconds(self, workload: Workload, calls: Sequence[Call], estimate: float) -> float: ...


@dataclass
class Measurement:
    """Times are medians, in seconds."""

    workload: Workload
    time: float | None = None
    allocating: float | None = None
    cold: float | None = None
    floor: float | None = None
    plan: str | None = None
    peers: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        return bool({"faltung", "allocating"} & self.failures.keys())


def chosen_peers(device: Device, names: str) -> dict[str, Peer]:
    """`names` is "all", "none", or a list with commas."""
    wanted = set(names.lower().split(","))
    if unknown := wanted - {"all", "none", *map(str.lower, device.PEERS)}:
        print(f"Not peers on this device: {', '.join(sorted(unknown))}.\n")
    return {name: peer for name, peer in device.PEERS.items() if wanted & {name.lower(), "all"}}


def wall_seconds(calls: Sequence[Call], estimate: float) -> float:
    """The time of one call, from enough of them to be measurable."""
    batch = list(islice(cycle(calls), 1 + int(_SAMPLE_SECONDS / estimate)))
    # Wakes this contender's threads, and lets those of the one before it go to sleep.
    for call in batch if estimate < _WARM_UP_BELOW_SECONDS else []:
        call()
    start = time.perf_counter()
    for call in batch:
        call()
    return (time.perf_counter() - start) / len(batch)


def once(device: Device, call: Call) -> float:
    """The time of one call, by the clock."""
    device.synchronize()
    start = time.perf_counter()
    call()
    device.synchronize()
    return time.perf_counter() - start


@contextmanager
def _reporting(name: str, measurement: Measurement) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        first_line = next(iter(str(error).strip().splitlines()), "")
        measurement.failures[name] = f"{type(error).__name__}: {first_line}"


def measure(
    workload: Workload, device: Device, peers: Mapping[str, Peer], rounds: int, budget: float
) -> Measurement:
    """Each contender is timed `rounds` times, or until it has used `budget` seconds."""
    measurement = Measurement(workload)
    timers: dict[str, Callable[[], float]] = {}
    samples: dict[str, list[float]] = {}

    def enter(contender: Contender) -> float:
        """Returns the time of the first call."""
        first = estimate = once(device, contender.calls[0])
        if contender.result is not None:
            computed, strict = contender.computes or workload, contender.name == "faltung"
            reference.check(computed, contender.result(), contender.border, strict=strict)
        # A GPU's first call is slow because it compiles, so it says nothing of the next.
        if first < _SLOW_SECONDS or workload.device == "cuda" or contender.name == "faltung":
            estimate = once(device, contender.calls[0])
        samples[contender.name] = [estimate] if estimate >= _SLOW_SECONDS else []
        timers[contender.name] = lambda: device.seconds(workload, contender.calls, estimate)
        return first

    with _reporting("faltung", measurement):
        inputs, outputs = device.buffers(workload)
        measurement.cold = enter(ours(workload, inputs, outputs))
        measurement.plan = faltung.last_plan()
        enter(Contender("allocating", [faltung_call(workload, x) for x in inputs]))
    floors: Sequence[Contender] = []
    with _reporting("copy", measurement):
        floors = device.floors(workload)
        for floor in floors:
            enter(floor)
    for name, peer in peers.items():
        with _reporting(name, measurement):
            for contender in peer(workload):
                with _reporting(contender.name, measurement):
                    enter(contender)

    spent = {name: sum(times) for name, times in samples.items()}
    for _ in range(rounds):
        for name, timer in timers.items():
            if name not in measurement.failures and (spent[name] < budget or not samples[name]):
                with _reporting(name, measurement):
                    start = time.perf_counter()
                    samples[name].append(timer())
                    spent[name] += time.perf_counter() - start

    times = {name: median(times) for name, times in samples.items() if times}
    measurement.time = times.pop("faltung", None)
    measurement.allocating = times.pop("allocating", None)
    measurement.floor = min((times.pop(f.name) for f in floors if f.name in times), default=None)
    measurement.peers = times
    return measurement
