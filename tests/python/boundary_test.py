"""Values that would change, or be lost, on their way between kfuse, Python and other libraries."""

import operator
import pickle

import numpy as np
import pytest
from conftest import need
from numpy.testing import assert_array_equal

import kfuse as kf

MASKED = np.ma.array([1.0, 2.0, 1e9], mask=[0, 0, 1])
TENTHS = [0.1, 0.2]


@pytest.mark.parametrize(
    "bring",
    [
        kf.from_dlpack,
        lambda x: kf.asarray(x, copy=False),
        lambda x: kf.asarray([x, x]),
        lambda x: kf.asarray(([np.zeros(3)], [x])),
        lambda x: kf.asarray([[0.0, 0, 0], x], dtype="float64"),
        lambda x: kf.ones(3) * [x],
    ],
)
def test_a_mask_is_never_dropped(bring):
    with pytest.raises(kf.Error, match="masked elements"):
        bring(MASKED)
    assert kf.max(bring(np.ma.array([1.0, 2, 3], mask=False))).item() == 3


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([2**40], "int32"),
        ([300], "uint8"),
        ([[1], [-1]], "uint8"),
        (300, "uint8"),
        (range(255, 257), "uint8"),
        ([300.0], "uint8"),
        ([float("nan")], "int64"),
        ([2**63], "int64"),
        ([1, 2**63 + 5], None),
        ([2**70], None),
        ([10**400], "float64"),
    ],
)
def test_a_number_that_does_not_fit_is_refused(value, dtype):
    with pytest.raises(OverflowError, match=f"does not fit {dtype or 'int64'}") as caught:
        kf.asarray(value, dtype=dtype)
    assert isinstance(caught.value, kf.Error)


def test_numbers_that_fit_arrive_whole():
    assert kf.asarray([2**53 + 1, 0.5], dtype="int64").tolist() == [2**53 + 1, 0]
    assert kf.asarray([1, 2**70], dtype="float32").tolist() == [1, 2**70]
    assert kf.asarray([0.5, 2**70]).tolist() == [0.5, 2**70]
    assert kf.asarray(np.int64([300]), dtype="uint8").tolist() == [44]  # An array's cast wraps.
    with pytest.raises(OverflowError, match="does not fit uint8"):
        kf.slice_update(kf.zeros(2, dtype="uint8"), np.s_[:1], [300])


@pytest.mark.parametrize(
    "function",
    [
        lambda ones: ones * TENTHS,
        lambda ones: TENTHS * ones,
        lambda ones: kf.multiply(TENTHS, ones.numpy()),
        lambda ones: kf.where(ones > 0, TENTHS, ones),
        lambda ones: kf.clip(ones, max=TENTHS),
        lambda ones: kf.clip(TENTHS, max=ones),
        lambda ones: kf.concat([TENTHS, ones])[:2],
        lambda ones: kf.slice_update(ones, np.s_[:], TENTHS),
        lambda ones: kf.layer_norm(ones, bias=TENTHS),
        lambda ones: kf.astype(TENTHS, ones.dtype),
        lambda ones: kf.sum([TENTHS], axis=0, dtype=ones.dtype),
    ],
)
def test_a_list_beside_float64_keeps_its_digits(function):
    assert function(kf.ones(2, dtype="float64")).tolist() == TENTHS
    assert function(kf.ones(2)).dtype == kf.float32


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>"])
def test_augmented_assignment_writes_to_an_array(library, symbol):
    make, dtype = need(library).asarray, np.float64 if symbol == "/" else np.int64
    target, expected = make(np.array([12, 7], dtype)), np.array([12, 7], dtype)
    before = kf.from_dlpack(target) + 0
    names = {"name": target, "expected": expected, "value": kf.asarray([1, 2]) + 1}
    assert isinstance(eval(f"name {symbol} value", names), kf.Tensor)
    exec(f"name {symbol}= value; expected {symbol}= value.numpy()", names)
    assert names["name"] is target
    assert target.tolist() == expected.tolist() != [12, 7]
    assert before.tolist() == [12, 7]


def test_augmented_assignment_has_numpys_rules():
    array, number = np.int32([1, 2]), np.float32(1)
    with pytest.raises(TypeError, match="Cannot cast"):
        array += kf.ones(2)
    number += kf.ones(2)
    assert number.tolist() == [2, 2]
    assert type(np.exp(kf.ones(2))) is np.ndarray
    with pytest.raises(TypeError, match="cannot write to a tensor"):
        np.exp(np.ones(2), out=kf.ones(2))


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_an_in_place_operator_writes_however_it_is_called(library):
    theirs = need(library).ones(2)
    assert operator.iadd(theirs, kf.ones(2) * 2) is theirs
    assert theirs.tolist() == [3, 3]


def test_an_augmented_assignment_to_shared_memory_writes_or_raises():
    weights = np.ones(4, np.float32)
    w = kf.from_dlpack(weights)
    before, tail = w * 1, w[2:]
    tail *= 5
    w -= 1
    assert (weights.tolist(), before.tolist()) == ([0, 0, 4, 4], [1, 1, 1, 1])
    with pytest.raises(kf.Error, match="does not fit"):
        w += kf.ones((2, 4))
    own = kept = kf.asarray(weights)
    own += 1
    assert (own.tolist(), kept.tolist()) == ([1, 1, 5, 5], [0, 0, 4, 4])


def test_errors_are_pythons_own_too():
    with pytest.raises(MemoryError):
        kf.eval(kf.ones(1 << 50) + 1)
    with pytest.raises(IndexError):
        kf.take(kf.ones(2), [2]).numpy()


@pytest.mark.parametrize("bring", [kf.from_dlpack, lambda x: kf.asarray(x, copy=False)])
def test_an_immutable_array_is_never_written(bring):
    array = need("jax").numpy.ones(2)
    x = bring(array)
    for destination in (x, x[1:]):
        with pytest.raises(kf.Error, match="const memory"):
            kf.eval_into(destination, destination + 1)
    assert array.tolist() == [1, 1]


@pytest.mark.parametrize("bring", [kf.asarray, kf.from_dlpack, lambda x: kf.ones(2) * x])
def test_a_torch_tensor_whose_memory_is_not_its_values(bring):
    torch = need("torch")
    negated, zeros = torch.tensor([1 + 2j, 3 + 4j]).conj().imag, torch._efficientzerotensor(2)
    assert (bring(negated).tolist(), bring(zeros).tolist()) == ([-2, -4], [0, 0])
    with pytest.raises(BufferError, match="takes a copy"):
        kf.from_dlpack(negated, copy=False)


def test_a_lone_number_is_a_row_of_one():
    x = kf.asarray(2.5)
    assert (kf.softmax(x).tolist(), kf.log_softmax(x, 0).tolist()) == (1, 0)
    with pytest.raises(kf.Error, match="axis 1"):
        kf.softmax(x, 1)


def test_expand_dims_takes_several_axes():
    for axes in [(), (0, 1), (3, 0), (-1, 1), [-1, -2, 0]]:
        assert (
            kf.expand_dims(kf.ones((2, 3)), axes).shape
            == np.expand_dims(np.ones((2, 3)), axes).shape
        )
    for axes in [(0, -4), (0, 4)]:
        with pytest.raises(kf.Error, match="not distinct axes"):
            kf.expand_dims(kf.ones((2, 3)), axes)


def test_an_integer_array_with_no_axes_is_an_index():
    x = kf.asarray([[1, 2], [4, 3]])
    assert x[kf.argmax(x[:, 0])].tolist() == [4, 3]
    assert kf.slice_update(x, np.s_[0, np.array(-1)], 9).tolist() == [[1, 9], [4, 3]]
    for key in (kf.asarray(True), kf.asarray(1.0), kf.asarray([1]), kf.asarray(2)):
        with pytest.raises(IndexError):
            x[key]


@pytest.mark.parametrize("decimals", [0, 1, 2, 6, -1, -2])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_round_to_decimals_is_numpys(dtype, decimals):
    array = np.concat([np.linspace(-300, 300, 481), [1.005, 2.675, 0.125]]).astype(dtype)
    for result in (round(kf.asarray(array), decimals), kf.round(array, decimals=decimals)):
        assert_array_equal(result.numpy(), np.round(array, decimals), strict=True)


def test_round_at_the_ends_of_the_range():
    x = kf.asarray([2.0**127, float("-inf"), 0.0, 0.5])
    assert round(x, 2).tolist() == round(x, 400).tolist() == x.tolist()
    assert round(x, -400).tolist() == [0, float("-inf"), 0, 0]
    assert round(x).tolist()[2:] == [0, 0]
    assert round(kf.asarray([60000, 0.1235], dtype="float16"), 1).tolist() == [
        60000,
        np.float16(0.1),
    ]
    assert round(kf.asarray(2**62 + 1), -1).item() == round(2**62 + 1, -1)
    with pytest.raises(kf.Error, match="do not fit uint8"):
        round(kf.ones(1, dtype="uint8"), -3)


def test_numpy_takes_kfuses_dtypes():
    for dtype in set(kf.DType) - {kf.bfloat16}:
        assert np.zeros(3, dtype=dtype).dtype.name == dtype.name
    with pytest.raises(TypeError, match="bfloat16"):
        np.zeros(3, dtype=kf.bfloat16)


def test_stats_and_functions_can_go_to_another_process():
    kf.eval(kf.exp(kf.arange(3.0)) + 1)
    stats = kf.stats()
    assert pickle.loads(pickle.dumps(stats)) == stats != kf.Engine().stats()
    modules = kf, kf.cuda, kf.profiling, kf.selection
    members = [getattr(module, name) for module in modules for name in module.__all__]
    for member in (*filter(callable, members), kf.Tensor.numpy):
        assert pickle.loads(pickle.dumps(member)) is member
    assert b"kfuse._" not in pickle.dumps([stats, kf.exp])
