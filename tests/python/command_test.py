"""The kfuse command's inspect, run, bench and tune."""

import subprocess
import sys

import numpy as np
import pytest
from command_support import kfuse

import kfuse as kf

X = np.arange(12, dtype=np.float32).reshape(4, 3)
W = np.float32([1, 10, 100])


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = kf.asarray(W)

    def function(x, first, total):
        kf.eval_into(total, total + kf.sum(x))
        return x[first:] * weights, kf.astype(x > 4, kf.bfloat16)

    program = kf.Program(function, X, 1, kf.zeros(()))
    program.described(
        results=["scaled", "../large\x1b"], axes={"x": ["rows", None]}, state={"total": kf.ones(())}
    ).save("f.kfuse")
    np.save("x.npy", X)


def test_inspect():
    text = kfuse("inspect", "f.kfuse", "--verify", "--ops", "--kernels")
    for line in (
        "x: float32[rows, 3]",
        "state   total",
        "integer first",
        "checksum",
        "= multiply(",
        "kernel",
    ):
        assert line in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    "x", [X, np.asfortranarray(X), X.astype(">f4"), X.astype(np.float64), np.tile(X, (5, 1)), X[:0]]
)
def test_run_takes_an_array_as_it_is(x, tmp_path):
    np.save("my x.npy", x)
    kfuse("run", "f.kfuse", "x=my x.npy", "--size", "first=2", "-o", "out")
    assert sorted(path.name for path in tmp_path.glob("out/*")) == [
        "___large_.npy",
        "scaled.npy",
        "total.npy",
    ]
    np.testing.assert_array_equal(np.load("out/scaled.npy"), x[2:] * W)
    np.testing.assert_array_equal(np.load("out/___large_.npy"), x > 4)
    assert np.load("out/total.npy") == 1 + x.sum()


def test_run_prints_without_an_output():
    assert "1100" in kfuse("run", "f.kfuse", "x.npy", "--size", "first=3")


def test_run_names_what_is_wrong(tmp_path):
    np.save("words.npy", np.array(["a"]))
    np.save("whole.npy", X.astype(np.int64))
    np.savez("both.npz", X)
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    for arguments, why in [
        ("f.kfuse", "the input x is missing"),
        ("f.kfuse x.npy", "--size first=N"),
        ("f.kfuse y=x.npy", "no input named y"),
        ("f.kfuse x.npy first=0", "as --size first=0"),
        ("f.kfuse x.npy --shape x=n,3 --size n=7", "n is 7, and the file for x has 4"),
        ("f.kfuse x.npy x.npy x.npy", "one more"),
        ("f.kfuse none.npy", "No such file"),
        ("f.kfuse words.npy", "no dtype"),
        ("f.kfuse both.npz", "archive"),
        ("f.kfuse short.npy", "cut short"),
        ("f.kfuse whole.npy --size first=0", "(x) is int64[4, 3]"),
        ("f.kfuse x.npy --size first=0 -o one.npy", "must be a folder"),
        ("f.kfuse --device tpu", "cpu, cuda"),
        ("x.npy", "no kfuse program"),
    ]:
        assert why in kfuse("run", *arguments.split(), status=1), arguments


def test_bench_and_tune_make_up_their_inputs(tmp_path, monkeypatch):
    monkeypatch.setenv("KFUSE_CACHE_DIR", str(tmp_path / "cache"))
    text = kfuse("bench", "f.kfuse", "--size", "rows=1000", "--seconds", "0")
    assert "[1000, 3]" in text and "median" in text and "compiled 0" not in text
    assert "compiled 0" in kfuse("bench", "f.kfuse", "--size", "rows=1000", "--seconds", "0")
    assert "tuned (us)" in kfuse("tune", "f.kfuse", "--size", "rows=100000")


def test_long_work_shows_its_progress(capfd):
    subprocess.run(
        [sys.executable, "-m", "kfuse", "bench", "f.kfuse", "--seconds", "1.5"], check=True
    )
    assert "timing (" in capfd.readouterr().err
