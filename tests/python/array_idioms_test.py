"""Lines as they stand in NumPy scripts. Each leaves in `r` what it leaves there with NumPy."""

import numpy as np
import pytest
from conftest import need

import kfuse as kf
import kfuse.array_api as xp

LINES = """
r[1:] += r[:-1]
r[::-1] = r
r[0], r[1] = r[1], r[0]
r[[0, 0, 1]] += 1
m = r[:, 0].argmax(); r[[0, m]] = r[[m, 0]]
r = r[[]].shape, r[[[], []]].shape, r[[np.array([])]].shape, r[0, ()].shape
r.shape = (3, 2); r[2] = 0
r.flat = [1, 2]
np.vsplit(r, 2)[1][:] = 0; np.hsplit(r, 3)[0][:] = 9
np.rot90(r)[0, 0] = 9; r = [np.rot90(r, k, (1, 0)) for k in range(-1, 4)]
np.cumsum(r + 1, 0, None, r); (r * 2).clip(0, 7, r); np.dot(np.eye(2) * 2, r + 1, r)
r[0, 0] = np.nan; np.nan_to_num(r, copy=False)
r = np.median(r, overwrite_input=True)
r.flags.writeable = False; r[0] = 1
r.setflags(write=False); r = r.flags.writeable, r[0].flags["W"], r.copy().flags.writeable
r = [0] * r.argmax(), r.argmax() * (1,), [1] * np.array(2), [2] * r[0, 1:]
r = r == None, r != "a", bytes(r), r.sum().is_integer()
b = bytearray(2); np.frombuffer(b, np.uint8)[0] = 3; r = bytes(b)
np.testing.assert_equal(r, r + 0); np.testing.assert_equal(r, r + 1)
m = np.ma.masked_less(r, 2); r = float(np.mean(m)), np.sqrt(m).tolist()
s = pd.Series([1, np.nan, 4]); r = np.sum(s), np.sqrt(s).to_dict()[2], np.asarray(s)[0]
s = pd.Series([1, 0]); r[s, 0] = s; r[:, 1] = s; r = r, r[s > 0], (r[:, 2] * s).to_dict()
s = pd.Series(0.0, range(9999)); r = np.asarray(s) + 1; s.iloc[0] = 5; r = r[0]
r = pd.DataFrame(r).values, pd.DataFrame({"a": r[0]}).values
"""


def plain(r):
    if isinstance(r, list | tuple):
        return type(r)(map(plain, r))
    return (r.dtype, r.tolist()) if isinstance(r, xp.ndarray | np.ndarray | np.generic) else r


def outcome(line, names):
    names["r"] = names["np"].arange(6.0).reshape(2, 3)
    try:
        exec(line, names)
    except (AssertionError, ValueError) as error:
        return isinstance(error, ValueError)
    return plain(names["r"])


@pytest.mark.parametrize("line", LINES.strip().splitlines())
def test_idiom(line):
    names = {"pd": need("pandas")} if "pd." in line else {}
    assert outcome(line, names | {"np": xp}) == outcome(line, names | {"np": np})


def test_a_history_of_one_element_compiles_little_and_repeats_nothing():
    def history(lib):
        x, seen = lib.linspace(0, 1, 1000), []
        for _ in range(3000):
            x = x * 0.999 + 0.01
            seen.append(x[5])
        return [float(each) for each in seen]

    assert history(xp) == history(np)
    stats = kf.stats()
    assert stats.cache_misses <= 8
    assert stats.flops <= 1.02 * 3000 * 2 * 1000
