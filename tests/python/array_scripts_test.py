"""Random scripts, against NumPy: at once, with every threshold crossed, compiled, and on a GPU."""

import os

import numpy as np
import pytest
from array_scripts import LARGE_SHAPES, SMALL_SHAPES, Script
from array_support import recording_from
from conftest import EXHAUSTIVE

import kfuse as kf
import kfuse.array_api as xp


def seeds(count):
    first = int(os.environ.get("KFUSE_TEST_SEED", 0))
    return range(first, first + count * (20 if EXHAUSTIVE else 1))


def check(script, results, *, has_layouts=True):
    expected = script.run(np, script.first.copy("K"))
    for name, ours, theirs in zip(script.live, results, expected, strict=True):
        where = f"{name} of\n{script}"
        np.testing.assert_array_equal(np.asarray(ours), theirs, where, strict=True)
        if has_layouts:
            assert ours.__class__ is type(theirs), where
            for flag in "CFW":
                assert ours.flags[flag] == theirs.flags[flag], f"{flag} of {where}"


@pytest.mark.parametrize("seed", seeds(60))
def test_small_arrays(seed):
    script = Script(seed, SMALL_SHAPES, 20, is_outside=True)
    check(script, script.run(xp, xp.array(script.first)))
    with recording_from([1, 2, 8, 24][seed % 4]):
        check(script, script.run(xp, xp.array(script.first)))


@pytest.mark.parametrize("seed", seeds(20))
def test_large_arrays(seed):
    script = Script(seed, LARGE_SHAPES, 16, is_outside=True)
    check(script, script.run(xp, xp.array(script.first)))


@pytest.mark.parametrize("seed", seeds(16))
def test_compiled(seed):
    script = Script(seed, SMALL_SHAPES + LARGE_SHAPES[:1], 8, is_outside=False, needs_values=False)
    compiled = kf.compile(lambda x: script.run(xp, x))
    for library in (xp, np):
        check(script, compiled(library.array(script.first)), has_layouts=False)
    assert len(compiled.captures) == 1


@pytest.mark.parametrize("seed", seeds(8))
def test_on_a_gpu(gpu, seed):
    script = Script(seed, SMALL_SHAPES, 10, is_outside=False)
    check(script, script.run(xp, xp.array(script.first, device="cuda")), has_layouts=False)
