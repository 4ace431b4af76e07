"""What users stored with a release opens, whole, in every later one.

tests/stored/ has a file of each version of each format, which a release wrote. None is ever
rewritten or removed: a new version adds one.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import kfuse as kf
import kfuse.array_api as xp
from kfuse.profiling import LaunchRecord

STORED = Path(__file__).resolve().parents[1] / "stored"


def unpickled(name):
    return pickle.loads((STORED / name).read_bytes())


def submit_a_slowdown(engine):
    """What the monitor of monitor_1.json heard."""
    engine.set_peak("metal", 400, 10_000)
    work = {"elements": 1000, "bytes": 10**11, "estimated_flops": 10**12, "estimated_occupancy": 1}
    for i, seconds in enumerate([1.0] * 100 + [3.0] * 60):
        times = {"start_seconds": 4.0 * i, "seconds": seconds}
        engine.submit(LaunchRecord(name="blur", kernel_id=7, device="metal", **times, **work))


# What each file was written from, in its release.
CHANGED = {
    "min_fusion_ops": 3,
    "cache_max_entries": 5,
    "cache_max_bytes": 2**40,
    "track_stats": False,
}
FIXED = {"max_pending_ops": 64, "max_fusion_ops": 16, "fuse_by_cost": False}
CONFIGS = {
    # From before contract and fuse_by_cost.
    "config_1_first.json": FIXED | CHANGED | {"max_fusion_ops": 32},
    "config_1.json": FIXED | CHANGED | {"contract": True},
    # It holds 64 and 16 too, which fuse_by_cost lifted.
    "config_1_by_cost.json": CHANGED,
    "config_2.json": CHANGED | {"max_pending_ops": 64, "max_fusion_ops": 16},
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_keeps_its_meaning(name):
    config = kf.FusionConfig.from_json((STORED / name).read_text())
    assert config == kf.FusionConfig(**CONFIGS[name])
    assert kf.FusionConfig.from_json(config.to_json()) == config


def test_the_current_version_of_the_config_has_a_file():
    stored = (STORED / "config_2.json").read_text()
    assert json.loads(kf.FusionConfig(**CONFIGS["config_2.json"]).to_json()) == json.loads(stored)


def test_performance_database_1(tmp_path):
    stored = json.loads((STORED / "database_1.json").read_text())
    assert stored["version"] == 1 and stored["scores"] and stored["entries"]
    database = kf.Engine().performance_database()
    database.load(STORED / "database_1.json")
    database.save(tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text())
    assert (again["scores"], again["entries"]) == (stored["scores"], stored["entries"])


def test_a_reader_of_monitor_export_1_finds_all_that_it_did():
    stored = json.loads((STORED / "monitor_1.json").read_text())
    engine = kf.Engine()
    with kf.monitor(engine, **stored["options"]) as monitor:
        submit_a_slowdown(engine)
    exported = json.loads(monitor.to_json())
    assert exported["version"] == stored["version"] == 1
    for part in ("options", "metrics", "windows", "alerts"):
        old, new = (
            x[part] if part in ("options", "metrics") else x[part][0] for x in (stored, exported)
        )
        assert {key: type(new[key]) for key in old} == {key: type(old[key]) for key in old}
        # Rates follow the clock, and an alert's wording and moment may change.
        for key in old.keys() - {"operations_per_second", "utilization", "message", "time_seconds"}:
            assert new[key] == old[key], key


def test_pickled_tensors_1():
    tensors = unpickled("tensors_1.pickle")
    assert len(tensors) == 15
    for name, tensor in tensors.items():
        assert isinstance(tensor, kf.Tensor) and (tensor.dtype, tensor.device) == (name, "cpu")
        assert tensor.tolist() == ([[0, 1], [1, 1]] if name == "bool" else [[0, 2], [1, 3]])


def test_pickled_arrays_1():
    arrays = [unpickled("array_1.pickle"), *unpickled("arrays_1.pickle")]
    expected = [np.int16([[1, 2]]), np.array([0, 2j, 4j]), np.float32([[0, 2], [1, 3]])]
    for ours, theirs in zip(arrays, expected, strict=True):
        assert type(ours) is xp.ndarray
        np.testing.assert_array_equal(np.asarray(ours), theirs, strict=True)


def test_pickled_arrays_2():
    ours = unpickled("arrays_2.pickle")
    assert type(ours) is xp.ndarray and ours.flags.f_contiguous
    np.testing.assert_array_equal(np.asarray(ours), np.float32([[0, 2], [1, 3]]), strict=True)


def test_pickled_stats_1():
    stats, figures = unpickled("stats_1.pickle")
    assert figures["fused_executions"] == 2
    assert json.loads(stats.to_json()).items() >= figures.items()


def test_saved_program_1():
    """It has every op that a function had then, so none may change its name or its arguments."""
    program = kf.load(STORED / "program_1.kfuse", verify=True)
    assert program.arguments == ["x", "count", "total"] and program.inputs[0].axes == ["rows", ""]
    state = program.new_state()
    *results, scaled = program(np.ones((5, 2)), 3, **state)
    np.testing.assert_array_equal(scaled, [[3, 3]] * 5)
    assert state["total"].item() == 17
    found = np.concatenate([np.asarray(kf.astype(x, kf.complex128)).ravel() for x in results])
    np.testing.assert_allclose(found, np.load(STORED / "program_1_results.npy"), 1e-5, 1e-6)


def test_pickled_program_1():
    assert unpickled("program_1.pickle")(np.float32([1, 2, 3]), 2).tolist() == [2, 20]
