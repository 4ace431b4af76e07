"""Lines that use other libraries. Each leaves in `r` what it leaves there with NumPy."""

import importlib
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from array_support import assert_alike, recording_from
from conftest import need

import kfuse.array_api as xp

TEXT = Path(__file__).with_name("everyday_lines.txt").read_text()
LINES = [line for line in TEXT.splitlines() if not line.startswith("#")]
STANDARD = """array bisect collections concurrent.futures copy csv ctypes datetime decimal fractions
functools hashlib heapq io itertools json math numbers numpy pickle random sqlite3 statistics struct
weakref zlib"""
SET_UP = """
n = 24
draw = np.random.default_rng(1)
x, y, a = draw.normal(size=n) * 1, draw.normal(size=n) * 1, draw.normal(size=(n, 3)) * 1
k, m, t = draw.integers(0, 4, n) + 0, x > 0, np.linspace(0, 1, n)
q, v = np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 5]]) * 1, np.arange(1.0, 4) * 1
"""


def drawn(axes):
    canvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg(axes.figure)
    canvas.draw()
    return bytes(canvas.buffer_rgba())


def outcome(line, library):
    names = {"np": library, "drawn": drawn, "sp": need("scipy"), "pd": need("pandas")}
    names |= {name.partition(".")[0]: __import__(name) for name in STANDARD.split()}
    names |= {"mpl": need("matplotlib"), "Image": need("PIL.Image")}
    names["sk"] = lambda name: need(f"sklearn.{name}")
    exec(SET_UP, names)
    names["df"] = names["pd"].DataFrame({name: names[name].tolist() for name in "xk"})
    if re.search(r"\bax\b", line):
        names["ax"] = need("matplotlib.figure").Figure((2, 2), 40).subplots()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(line, names)
    return names["r"]


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:60])
def test_line(line):
    expected = outcome(line, np)
    assert_alike(outcome(line, xp), expected)
    with recording_from(2):
        assert_alike(outcome(line, xp), expected)
