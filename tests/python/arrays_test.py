"""Arrays in and out, as people have them."""

import copy
import ctypes
import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kfuse as kf

BASE = np.arange(60, dtype=np.float32).reshape(3, 20)


def unaligned(array):
    raw = bytearray(array.nbytes + 1)
    shifted = np.frombuffer(raw, array.dtype, offset=1).reshape(array.shape)
    shifted[...] = array
    return shifted


def in_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


SHAREABLE = {
    "plain": BASE,
    "fortran": np.asfortranarray(BASE),
    "backwards": BASE[::-1, ::-2],
    "read_only": np.broadcast_to(BASE[0], (3, 20)),
    "unaligned": unaligned(BASE),
    "no_axes": np.array(3.0),
}
COPIED = {"other_byte_order": BASE.astype(">f4"), "in_records": in_records(BASE), "empty": BASE[:0]}


@pytest.mark.parametrize("name", SHAREABLE | COPIED)
@pytest.mark.parametrize("bring", [kf.asarray, kf.from_dlpack])
def test_any_layout_gives_the_right_values(bring, name):
    array = (SHAREABLE | COPIED)[name]
    x = bring(array)
    assert_array_equal((x * 2 + 1).numpy(), array * 2 + 1)
    assert kf.sum(x).item() == array.sum()


@pytest.mark.parametrize("name", SHAREABLE)
def test_from_dlpack_shares_and_asarray_copies(name):
    array = SHAREABLE[name]
    assert np.shares_memory(np.from_dlpack(kf.from_dlpack(array), copy=False), array)
    assert not np.shares_memory(kf.asarray(array).numpy(), array)
    assert not np.shares_memory(kf.from_dlpack(array, copy=True).numpy(), array)


def test_what_cannot_be_shared_is_refused_when_no_copy_is_allowed():
    with pytest.raises(BufferError, match="byte order"):
        kf.from_dlpack(COPIED["other_byte_order"], copy=False)
    with pytest.raises(kf.Error, match="Use asarray"):
        kf.asarray([1], copy=False)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([1.5, 2], kf.float32),
        ([[1, 2]], kf.int64),
        ((True, False), kf.bool),
        (2.5, kf.float32),
        ([], kf.float32),
        (range(3), kf.int64),
        (np.float64(0.1), kf.float64),
        (np.float16(2), kf.float16),
        ([np.zeros(2)], kf.float64),
    ],
)
def test_lists_and_numbers(value, dtype):
    x = kf.asarray(value)
    assert x.dtype == dtype
    assert x.tolist() == np.asarray(value).tolist()


def test_a_dtype_converts_without_passing_through_a_narrower_one():
    assert kf.asarray([0.1], dtype=kf.float64).item() == 0.1
    assert kf.asarray(np.int16([-3]), dtype=np.int32).tolist() == [-3]
    assert kf.asarray([1.5], dtype="bfloat16").numpy().tolist() == [1.5]


@pytest.mark.parametrize("dtype", ["float128", "complex256", "object", "datetime64[s]"])
@pytest.mark.parametrize("bring", [kf.asarray, kf.from_dlpack])
def test_an_unsupported_dtype_is_named(bring, dtype):
    with pytest.raises(kf.Error, match=dtype.split("[")[0]) as caught:
        bring(np.zeros(2, dtype))
    assert caught.value.code == "invalid_dtype"


@pytest.mark.parametrize(
    ("value", "part"),
    [
        ([[1], [1, 2]], "inhomogeneous"),
        (np.ma.masked_less([1.0, 2], 2), "masked"),
        (np.zeros([1] * 9), "8 axes"),
    ],
)
def test_other_bad_arrays(value, part):
    with pytest.raises(kf.Error, match=part):
        kf.asarray(value)


def test_numpy_scalars_are_weak_and_arrays_defer():
    x = kf.asarray([1, 2], dtype=kf.float16)
    assert (x * np.float64(2)).dtype == (np.int8(2) * x).dtype == kf.float16
    product = np.float32([3, 4]) * x
    assert isinstance(product, kf.Tensor)
    assert product.tolist() == [3, 8]


class Producer:
    """Hides an array's type, so that it comes through the protocol."""

    def __init__(self, array, legacy=False):
        self.array, self.legacy = array, legacy

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        if self.legacy and options:
            raise TypeError("unexpected keyword")
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("wrap", [np.asarray, Producer, lambda array: Producer(array, legacy=True)])
def test_memory_is_held_until_nothing_can_read_it(wrap):
    array = np.ones(4, np.float32)
    alive = weakref.ref(array)
    y = kf.from_dlpack(wrap(array[::-1])) + 1
    del array
    gc.collect()
    assert alive() is not None
    assert y.tolist() == [2] * 4
    assert alive() is None


@pytest.mark.parametrize("options", [{}, {"max_version": (1, 0)}])
def test_a_capsule_is_used_once_or_frees_its_tensor(options):
    array = np.ones(4, np.float32)
    alive = weakref.ref(array)
    x = kf.from_dlpack(array)
    used, unused = x.__dlpack__(**options), x.__dlpack__(**options)
    del array, x
    assert kf.from_dlpack(used).tolist() == [1] * 4
    with pytest.raises(kf.Error, match="used already"):
        kf.from_dlpack(used)
    assert alive() is not None
    del unused
    assert alive() is None


@pytest.mark.parametrize("wrap", [np.asarray, Producer])
def test_read_only_memory_is_never_written(wrap):
    array = np.ones(2, np.float32)
    array.flags.writeable = False
    x = kf.from_dlpack(wrap(array))
    with pytest.raises(kf.Error, match="const memory"):
        kf.eval_into(x, x + 1)
    assert x.tolist() == [1, 1]
    assert not np.from_dlpack(x).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)
    assert not np.shares_memory(kf.from_dlpack(x.__dlpack__()).numpy(), array)


def test_settle_and_eval_into_work_on_the_hosts_array():
    array = np.float32([1, 2, 3])
    x = kf.from_dlpack(array)
    earlier = x * 2
    kf.settle(array)
    array[0] = 10
    kf.eval_into([(x[1:], x[:-1] + 0.5)])
    assert earlier.tolist() == [2, 4, 6]
    assert array.tolist() == [10, 10.5, 2.5]
    with pytest.raises(kf.Error, match="given twice"):
        kf.eval_into([(x, earlier), (x, earlier)])
    for misuse in ([(x, earlier), (earlier, x)], [x], [[x, earlier]], [x, 1]):
        with pytest.raises(kf.Error, match="one list of such pairs"):
            kf.eval_into(*misuse)


def test_settle_reaches_an_engine_that_only_its_tensors_hold():
    array = np.float32([1, 2])
    earlier = kf.from_dlpack(array, engine=kf.Engine()) * 2
    kf.settle(array)
    array[0] = 10
    assert earlier.tolist() == [2, 4]


def test_asarray_of_a_tensor_is_another_value():
    w = kf.asarray([1.0, 2])
    old = kf.asarray(w)
    kf.eval_into(w, w + 1)
    assert (old.tolist(), w.tolist()) == ([1, 2], [2, 3])
    assert kf.asarray(w, copy=False) is w


def test_values_equal_their_usual_spellings():
    x = kf.asarray([1.0])
    assert x.dtype == "float32" and x.dtype == np.float32 and x.dtype != "int32"
    assert x.dtype not in (None, "nonsense", 6) and {x.dtype: 1}["float32"] == 1
    assert kf.Device("cuda:0") == "cuda" and x.device != "cuda"
    assert kf.profiling.Severity.warning == "warning" != kf.profiling.Severity.critical
    assert x.engine == kf.default_engine() != kf.Engine() and len({x.engine, x.engine}) == 1
    assert x.engine.context() == x.engine.context() != x.engine.make_context()
    assert b"kfuse._" not in pickle.dumps([x, kf.FusionConfig()])


def test_a_result_cannot_be_changed_through_numpy():
    y = kf.arange(3.0) + 1
    with pytest.raises(ValueError, match="read-only"):
        y.numpy()[0] = 5
    np.array(y)[0] = 5
    assert y.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: kf.reshape(x, x.shape, copy=True),
    ],
)
@pytest.mark.parametrize("dtype", [kf.bfloat16, kf.float64, kf.int32])
def test_a_copy_has_the_value_and_memory_of_its_own(duplicate, dtype):
    x = kf.asarray([[1, 2], [3, 4]], dtype=dtype)
    twin = duplicate(x.T + 0)
    assert (twin.dtype, twin.tolist()) == (dtype, [[1, 3], [2, 4]])
    twin = duplicate(x)
    kf.eval_into(twin[0], twin[1])
    assert (x.tolist(), twin.tolist()) == ([[1, 2], [3, 4]], [[3, 4], [3, 4]])


def test_one_element_serves_as_a_python_number():
    x = kf.asarray([0.25, 1.5])
    assert f"{x[1]:.2f}" == "1.50"
    assert "ab"[kf.argmax(x)] == "b"
    assert x[: kf.argmax(x)].tolist() == [0.25]
    with pytest.raises(TypeError, match="integer tensor"):
        range(x[0])
    assert x not in [None]


def test_astype_moves_to_a_device(gpu):
    y = kf.astype(kf.asarray([1.5], engine=gpu), kf.int32, device="cpu")
    assert (y.device, y.tolist()) == ("cpu", [1])


def test_an_export_says_whether_it_is_a_copy(gpu):
    def flags(x, **options):
        capsule = x.__dlpack__(max_version=(1, 0), **options)
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        pointer_in = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        return ctypes.c_uint64.from_address(pointer_in(capsule, b"dltensor_versioned") + 24).value

    x, there = kf.asarray([1, 2]), kf.asarray([1, 2], engine=gpu)
    assert [flags(x), flags(x * 2), flags(there), flags(x[::-1], copy=False)] == [0] * 4
    assert [flags(x, copy=True), flags(x[::-1]), flags(there, dl_device=(1, 0))] == [2] * 3


def test_dlpack_on_a_gpu_hands_over_the_stream(gpu):
    asked = []

    class Watched(Producer):
        def __dlpack__(self, **options):
            asked.append(options["stream"])
            return super().__dlpack__(**options)

    y = kf.asarray([1, 2], engine=gpu) * 2
    assert y.__dlpack_device__() == (2, 0)
    back = kf.from_dlpack(Watched(y), engine=kf.Engine())
    assert (asked, back.device, (back + 1).tolist()) == ([1], "cuda:0", [3, 5])
    assert np.from_dlpack(y, device="cpu").tolist() == [2, 4]
    with pytest.raises(BufferError, match="takes a copy"):
        y.__dlpack__(dl_device=(1, 0), copy=False)
