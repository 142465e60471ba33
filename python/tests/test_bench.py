"""The benchmark's checks and verdicts. Nothing here depends on a time."""

import json

import numpy as np
import pytest

from bench import cpu, methods, reference, report, sweep
from bench.__main__ import main
from bench.contender import Contender, faltung_call
from bench.images import Image
from bench.kernels import Kernel
from bench.measure import Measurement, measure
from bench.workloads import Workload

BLUR = Workload("cpu", "A", Image("u8", 30, 40, 3), Kernel("gaussian", 2))


@pytest.mark.parametrize(
    ("workload", "border"),
    [
        (BLUR, "symmetric"),
        (Workload("cpu", "A", Image("f32", 30, 40, planes=3), Kernel("dense", 6)), "symmetric"),
        (Workload("cpu", "A", Image("f32", 30, 40), Kernel("dense", 6), mode="valid"), "symmetric"),
        (
            Workload("cpu", "A", Image("i32", 30, 40), Kernel("pad", 2), border="constant"),
            "constant",
        ),
    ],
)
def test_the_check_sees_a_wrong_corner(workload, border):
    result = faltung_call(workload, workload.image.pixels())()
    reference.check(workload, result, border, strict=True)
    result.flat[-1] += 2
    with pytest.raises(reference.WrongResultError):
        reference.check(workload, result, border, strict=True)


def test_bad_peers_are_reported_and_not_timed():
    def missing(_):
        raise ImportError("no such library")

    def wrong(workload):
        yield Contender("wrong", [lambda: None], lambda: np.zeros(workload.output_shape))

    peers = {"missing": missing, "wrong": wrong, "SciPy": cpu.PEERS["SciPy"]}
    row = measure(BLUR, cpu, peers, rounds=1, budget=1)
    assert set(row.failures) == {"missing", "wrong"}
    assert set(row.peers) == {"SciPy"}


@pytest.mark.parametrize(("peer", "target"), [(10, 5), (1.5, 1.2)])
def test_the_target_is_half_the_best_peer_or_near_a_copy(peer, target):
    assert report.target(Measurement(BLUR, floor=1, peers={"a": 20, "b": peer})) == target


def test_the_command(tmp_path, capsys):
    path = tmp_path / "times.json"
    assert main(["f32 32x32", "--peers", "scipy", "--rounds", "1", "--json", str(path)]) == 0
    names = [row["name"] for row in json.loads(path.read_text())["cpu"]["rows"]]
    table = capsys.readouterr().out
    assert len(names) == 3
    assert all(f"| {name} |" in table for name in names)


def test_the_sweep(tmp_path, capsys):
    path = tmp_path / "times.json"
    options = ["--seed", "1", "--cases", "0:40", "--most", "4000", "--peers", "scipy"]
    assert sweep.main([*options, "--rounds", "1", "--json", str(path)]) == 0
    rows = json.loads(path.read_text())["rows"]
    assert len({row["name"] for row in rows}) == 40
    assert not any(row["failures"] for row in rows)
    assert "The worst ratios" in capsys.readouterr().out


def test_the_comparison_of_methods(tmp_path, capsys):
    path = tmp_path / "times.json"
    methods.main(["f32 1021x1531 box 3x3$", "--rounds", "1", "--json", str(path)])
    [row] = json.loads(path.read_text())
    assert row["chosen"] in row["times"]
    assert "| f32 1021x1531 | box |" in capsys.readouterr().out
