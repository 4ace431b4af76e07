"""Each way to record a function, against NumPy, on awkward arrays that count as large."""

import random
import re
import warnings

import numpy as np
import pytest
from array_support import assert_same, recording_from
from conftest import EXHAUSTIVE

import kfuse as kf
import kfuse.array_api as xp
from kfuse.array_api._ufuncs import FORMULAS, NATIVE

DTYPES = ["f8", "f8", "f4", "f2", "i8", "i4", "i1", "u1", "u2", "u4", "u8", "?", "c16", "c8"]
SHAPES = [(7,), (4, 4), (3, 5), (5, 1), (2, 3, 4), (3, 1, 3)]
SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 0.5, -2.5, 300.7, 7e4, -7e4, 3e9, 1e19]
NUMBERS = [0, 1, 2, -1, 300, True, 0.5, -1.5, 2.0, 1j, np.float32(2), np.int8(-3), np.nan]

# `a` and `b` are arrays, `c` is a number, `i` an axis, `d` a dtype, `o` an order, and `m` a mask.
CALLS = """
np.sum(a, i); a.sum(i, d); np.sum(a, i, keepdims=True); a.prod(i); a.mean(i); np.mean(a, i, d)
a.max(i); np.min(a, i, keepdims=True); a.argmax(i); np.argmin(a, i); a.any(i); np.all(a, i)
a.var(i); np.std(a, i, ddof=1); np.ptp(a, i); np.count_nonzero(a, i); np.nansum(a, i)
np.nanmean(a, i); np.nanmax(a, i); np.nanmin(a, i); a.cumsum(i); np.cumprod(a, i)
np.cumulative_sum(a, axis=i, include_initial=True); np.diff(a, 2, i); np.diff(a, axis=0, prepend=c)
np.add.reduce(a, i); np.maximum.reduce(a); np.add.accumulate(a); np.subtract.outer(a, b)
np.sum(a, i, out=np.zeros_like(np.sum(a, i), d)); np.add(a, b, out=np.ones(a.shape, d, "F"))
a.astype(d); a.astype(d, o); a.astype(d, copy=False); np.array(a, d, order=o); np.asarray(a, d, o)
a.copy(o); np.copy(a); np.ascontiguousarray(a); a.ravel(o); a.flatten(o); a.reshape(-1, order=o)
np.zeros_like(a, d, o); np.full_like(a, c); np.full(a.shape, c, d); np.ones((2, 9), d); +a
np.arange(3, 40, 2, d); np.meshgrid(a, b); np.meshgrid(a, b, indexing="ij", copy=False)
np.where(m, a, b); np.where(a, c, b); np.where(m, c, 2); a.clip(c, 3); np.clip(a, b, None)
a.round(); np.round(a, 1); np.angle(a); np.isclose(a, b); np.isclose(a, c); np.nan_to_num(a)
a.conj(); a.real; a.imag; divmod(a, b); a ** c; c ** a; a ** b; a ** 2; a ** 0.5; a ** -1; a ** 3
np.concatenate([a, b], i); np.stack([a, b], i); np.vstack([a, b]); np.hstack([a, b])
np.column_stack([a, b]); np.roll(a, 2, i); np.repeat(a, 2, i); np.tile(a, 2); np.triu(a, 1)
np.tril(a); np.pad(a, 1); np.pad(a, 1, constant_values=c); np.pad(a, (0, 2), "edge")
a @ b.T; a.T @ b; np.dot(a, b.T); np.inner(a, b); np.vdot(a, b); np.outer(a, b); np.vecdot(a, b)
np.tensordot(a, b, (0, 0)); np.einsum("...i,...i", a, b); np.einsum("ij,kj->ki", a, b)
np.einsum("i...->...", a); np.einsum("ij->ji", a); np.linalg.norm(a, axis=i); np.linalg.norm(a, 1)
a.take(np.arange(40) % 2, i); a[np.arange(40) % 3 - 1]; a[np.arange(40)]; a[m]; a[m] * c; a[m].sum()
a[m].mean(); a[m].max(); a[m].min(); a[m].all(); a[m] - b[m]; a[m].astype(d); np.diag(a)
np.broadcast_arrays(a, b); np.atleast_3d(a); np.split(a, [1], i); np.moveaxis(a, i, 0); a.view(d)
np.cross(a, b); np.shares_memory(a, a[1:])
np.shares_memory(a, b); np.result_type(a, c); np.empty_like(a).strides
"""
WRITES = """
a += b; a *= c; a **= 2; a /= b; a[...] = b; a[1:] = c; a[m] = c; a[m] = b[m]; a[m] += c; a.fill(c)
np.copyto(a, b); np.copyto(a, c); np.exp2(b, out=a); np.add(b, c, a, where=m); a.real = b.real
"""
ELEMENTWISE = [
    f"np.{name}({operands})"
    for name in (*NATIVE, *FORMULAS)
    for operands in (["a"] if getattr(np, name).nin == 1 else ["a, b", "a, c", "c, a"])
]
LINES = [f"r = {call}" for call in CALLS.strip().replace("\n", "; ").split("; ") + ELEMENTWISE]
LINES += [f"{write}; r = a" for write in WRITES.strip().replace("\n", "; ").split("; ")]


def drawn(line, seed):
    """A function that makes the line's names with either library."""
    draw = random.Random(f"{line} {seed}")
    shape = draw.choice(SHAPES)

    dtypes = [np.dtype(each) for each in draw.choices(DTYPES, k=2)]
    # Which part of a complex product is NaN depends on the order of work.
    is_real = all(dtype.kind != "c" for dtype in dtypes)

    def array(shape, dtype):
        pool = [0, 1, 2, 3, 5] + [-1, -4] * (dtype.kind in "ifc")
        pool += SPECIAL * (dtype.kind == "f" and is_real and draw.random() < 0.4)
        order = draw.sample(range(len(shape)), len(shape))
        order = order if draw.random() < 0.5 else sorted(order)
        values = np.array(draw.choices(pool, k=np.prod(shape))).astype(dtype)
        values = values + values[::-1] * 0.5j if dtype.kind == "c" else values
        values = values.reshape([shape[axis] for axis in order])
        is_pending, step = draw.random() < 0.7, draw.choice([1, 1, 1, -1])

        def make(library):
            x = library.array(values)
            return (library.where(x == x, x, x) if is_pending else x).transpose(np.argsort(order))[
                ::step
            ]

        return make

    a, b = array(shape, dtypes[0]), array(draw.choice([shape, shape, shape[-1:]]), dtypes[1])
    mask = np.array(draw.choices([True, False, draw.random() < 0.5], k=np.prod(shape)))
    others = {"c": draw.choice(NUMBERS), "d": draw.choice(DTYPES), "o": draw.choice("CFAK")}
    others["i"] = draw.choice([None, 0, 0, -1, 1])
    return lambda lib: (
        others | {"np": lib, "a": a(lib), "b": b(lib), "m": lib.array(mask.reshape(shape))}
    )


def outcome(line, names):
    try:
        exec(line, names)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        return error
    return names["r"]


def compare(ours, theirs):
    if isinstance(theirs, Exception):
        assert isinstance(ours, type(theirs)), (ours, theirs)
    elif isinstance(theirs, tuple | list):
        for one, other in zip(ours, theirs, strict=True):
            compare(one, other)
    elif isinstance(theirs, np.ndarray | np.generic):
        assert_same(ours, theirs)
        assert [ours.flags[flag] for flag in "CFW"] == [theirs.flags[flag] for flag in "CFW"]
    else:
        assert ours == theirs


@pytest.mark.parametrize("line", LINES)
def test_a_recorded_call_gives_what_numpy_does(line):
    for seed in range(40 if EXHAUSTIVE else 2):
        with warnings.catch_warnings(action="ignore"), recording_from(1):
            names = drawn(line, seed)
            given = names(np)
            try:
                compare(outcome(line, names(xp)), outcome(line, names(np)))
            except AssertionError as error:
                error.add_note(
                    repr(
                        {name: given[name] for name in "abcdimo" if re.search(rf"\b{name}\b", line)}
                    )
                )
                raise
    kf.synchronize()
