import numpy as np
from conftest import EXHAUSTIVE
from hypothesis import HealthCheck, settings

import kfuse.array_api as xp


def examples(count):
    return settings(
        max_examples=count * (20 if EXHAUSTIVE else 1),
        deadline=None,
        database=None,
        derandomize=not EXHAUSTIVE,
        suppress_health_check=list(HealthCheck),
    )


def assert_same(ours, theirs, rtol=None):
    """One of kfuse's arrays against NumPy's, or a sequence of them."""
    if isinstance(theirs, tuple | list):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other, rtol)
        return
    assert type(ours) is xp.ndarray
    theirs = np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if theirs.dtype.kind in "fc" and rtol != 0:
        bound = rtol or 64 * np.finfo(theirs.dtype).eps
        scale = np.max(np.abs(theirs), where=np.isfinite(theirs), initial=0)
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=bound, atol=bound * scale)
    else:
        np.testing.assert_array_equal(np.asarray(ours), theirs)
