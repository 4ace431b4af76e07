import contextlib

import numpy as np
from conftest import EXHAUSTIVE
from hypothesis import HealthCheck, settings

import kfuse.array_api as xp
from kfuse import _core

LARGE = 1 << 17  # Elements, for an array that is past every threshold.


def examples(count):
    return settings(
        max_examples=count * (20 if EXHAUSTIVE else 1),
        deadline=None,
        database=None,
        derandomize=not EXHAUSTIVE,
        suppress_health_check=list(HealthCheck),
    )


@contextlib.contextmanager
def recording_from(elements):
    """Moves the thresholds, so that small arrays take the ways that large ones do."""
    usual = _core._set_least_recorded(elements)
    try:
        yield
    finally:
        _core._set_least_recorded(usual)


def assert_close(ours, theirs, rtol=None):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if theirs.dtype.kind in "fc" and rtol != 0:
        bound = rtol or 64 * np.finfo(theirs.dtype).eps
        scale = np.max(np.abs(theirs), where=np.isfinite(theirs), initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=bound, atol=bound * scale)
    else:
        np.testing.assert_array_equal(ours, theirs)


def assert_same(ours, theirs, rtol=None):
    """One of kfuse's arrays against NumPy's, or a sequence of them. A scalar is NumPy's."""
    if isinstance(theirs, tuple | list):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other, rtol)
        return
    assert type(ours) is (xp.ndarray if type(theirs) is np.ndarray else type(theirs))
    assert_close(ours, theirs, rtol)


def assert_alike(ours, theirs):
    """Any two results. An array may be kfuse's or NumPy's."""
    assert ours.__class__ is theirs.__class__
    if isinstance(theirs, tuple | list):
        for one, other in zip(ours, theirs, strict=True):
            assert_alike(one, other)
    elif isinstance(theirs, np.ma.MaskedArray):
        assert_alike((ours.mask, ours.filled(0)), (theirs.mask, theirs.filled(0)))
    elif hasattr(theirs, "axes") and hasattr(theirs, "to_numpy"):
        assert [list(map(str, x)) for x in ours.axes] == [list(map(str, x)) for x in theirs.axes]
        assert str(ours.dtypes) == str(theirs.dtypes)
        assert_alike(ours.to_numpy(), theirs.to_numpy())
    elif hasattr(theirs, "__array__") or isinstance(theirs, float | complex):
        assert_close(ours, theirs, 1e-9 if np.asarray(theirs).itemsize >= 8 else None)
    else:
        assert ours == theirs
