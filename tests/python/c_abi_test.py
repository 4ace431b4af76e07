"""Every function of the C ABI, with each argument in turn null or out of range."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

import kfuse as kf

INCLUDE = Path(__file__).resolve().parents[2] / "include/kfuse"
HEADER = "".join((INCLUDE / name).read_text() for name in ("kfuse.h", "program.h", "cuda.h"))
CODE = re.sub(r"/\*.*?\*/", "", HEADER, flags=re.DOTALL)
LIBRARY = ctypes.CDLL(kf._core.__file__)  # It finds the library's symbols, which that links.
LIBRARY.kfuse_last_error.restype = ctypes.c_char_p
SIZED = re.findall(r"typedef struct (\w+) \{\s*size_t struct_size;", CODE)
INTERNAL = 13
MAY_BE_NULL = {
    "kfuse_engine_create": {"config", "options"},
    "kfuse_context_create": {"stream"},
    "kfuse_timer_create": {"context"},
    "kfuse_borrow": {"strides", "release"},
    "kfuse_settle": {"data"},
    "kfuse_argmax": {"axis"},
    "kfuse_argmin": {"axis"},
    "kfuse_layer_norm": {"weight", "bias"},
    "kfuse_rms_norm": {"weight"},
    "kfuse_program_counts": {"inputs", "sizes", "results"},
    "kfuse_monitor_create": {"options"},
    "kfuse_monitor_on_alert": {"callback", "release"},
    "kfuse_database_find": {"device"},
    "kfuse_cuda_optimize": {"heuristics"},
}


class Operand(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int32),
        ("tensor", ctypes.c_void_p),
        ("real", ctypes.c_double),
        ("integer", ctypes.c_int64),
    )


class Size(ctypes.Structure):
    _fields_ = (("example", ctypes.c_int64), ("id", ctypes.c_uint64))


def parameters_of(text):
    """Each as (type, name). A function pointer's type is "function"."""
    flat = re.sub(r"\w+ \(\*(\w+)\)\([^)]*\)", r"function \1", " ".join(text.split()))
    pairs = (each.replace("const ", "").strip().rpartition(" ") for each in flat.split(","))
    return [(kind.replace(" ", ""), name) for kind, _, name in pairs if kind]


FUNCTIONS = {
    name: parameters_of(text)
    for name, text in re.findall(r"kfuse_status\s+(kfuse_\w+)\((.*?)\);", CODE, re.DOTALL)
}
NOTHING = ctypes.CFUNCTYPE(None)(lambda: None)
HANDLES = ctypes.POINTER(ctypes.c_void_p)


@ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, HANDLES, ctypes.c_void_p, HANDLES)
def identity(_user, inputs, _sizes, results):
    results[0] = inputs[0]
    return 0


MEMORY = (ctypes.c_int64 * 8)(*[1] * 8)


def make(name, *arguments):
    handle = ctypes.c_void_p()
    assert getattr(LIBRARY, name)(*arguments, ctypes.byref(handle)) == 0
    return handle


@functools.cache
def struct_sizes():
    """As the C compiler lays them out."""
    lines = "".join(f'printf("%zu ", sizeof({name}));' for name in SIZED)
    headers = "".join(
        f"#include <{name}>\n" for name in ("stdio.h", "kfuse/program.h", "kfuse/cuda.h")
    )
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "sizes")
        command = ["cc", "-I", INCLUDE.parent, "-x", "c", "-", "-o", program]
        subprocess.run(command, input=f"{headers}int main() {{{lines}}}", text=True, check=True)
        return dict(zip(SIZED, map(int, subprocess.check_output(program).split()), strict=True))


def a_card():
    card = (ctypes.c_int64 * 64)(struct_sizes()["kfuse_cuda_device"])
    assert LIBRARY.kfuse_cuda_device_of(b"sm_90", card) == 0
    return card


def plausible_arguments(parameters):
    engine = make("kfuse_engine_create", None, None)
    LIBRARY.kfuse_engine_set_peak(engine, b"cpu", ctypes.c_double(1), ctypes.c_double(1))
    tensor = make("kfuse_tensor_create", engine, MEMORY, 6, MEMORY, ctypes.c_size_t(1))
    one = ctypes.c_size_t(1)
    examples = ctypes.byref(tensor), one, ctypes.byref(Size(1)), one
    known = {
        "kfuse_program*": lambda: make(
            "kfuse_program_create", engine, *examples, one, identity, None
        ),
        "kfuse_program_function": lambda: identity,
        "kfuse_size": lambda: Size(1),
        "kfuse_size*": lambda: ctypes.pointer(Size(1)),
        "kfuse_cuda_device*": a_card,
        "kfuse_engine*": lambda: engine,
        "kfuse_tensor*": lambda: tensor,
        "kfuse_tensor**": lambda: ctypes.pointer(ctypes.c_void_p(tensor.value)),
        "kfuse_context*": lambda: make("kfuse_context_create", engine, ctypes.c_int64(), None),
        "kfuse_profiler*": lambda: make("kfuse_profiler_create", engine, ctypes.c_int64(9)),
        "kfuse_monitor*": lambda: make("kfuse_monitor_create", engine, None),
        "kfuse_timer*": lambda: make("kfuse_timer_create", engine, None),
        "kfuse_operand": lambda: Operand(1, tensor),
        "kfuse_device": ctypes.c_int64,
        "char*": lambda: ctypes.c_char_p(b"cpu"),
        "double": lambda: ctypes.c_double(1),
        "size_t": lambda: ctypes.c_size_t(1),
        "int64_t*": lambda: (ctypes.c_int64 * 8)(*MEMORY),
        "void*": lambda: MEMORY,
    }

    def plausible(kind):
        if kind in known:
            return known[kind]()
        if kind.endswith(("function", "visitor")):
            return NOTHING
        if kind.endswith("*"):
            return (ctypes.c_int64 * 64)(struct_sizes().get(kind[:-1], 0))
        return ctypes.c_int64()

    return [plausible(kind) for kind, _ in parameters]


def test_the_header_was_read_whole():
    assert len(FUNCTIONS) == CODE.count("KFUSE_C_API kfuse_status") > 130


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_bad_argument_gives_a_status(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters = FUNCTIONS[function]
    for i, (kind, name) in enumerate(parameters):
        if kind.endswith(("*", "function", "visitor")):
            may_be_null = name == "user" or name in MAY_BE_NULL.get(function, ())
            bad, must_fail = [None], not may_be_null
            if kind[:-1] in SIZED and "size" not in dict(map(reversed, parameters)):
                for change in (-8, 8):
                    arguments = plausible_arguments(parameters)
                    arguments[i][0] += change
                    assert 0 < getattr(LIBRARY, function)(*arguments) < INTERNAL, (name, change)
        elif kind == "kfuse_operand":
            bad, must_fail = [Operand(1, None), Operand(99)], True
        elif kind == "kfuse_size":
            bad, must_fail = [Size(-(2**63)), Size(0), Size(1, 77)], False
        elif kind == "double":
            bad, must_fail = [ctypes.c_double(x) for x in (-1, float("nan"))], False
        else:
            bad = [ctypes.c_int64(x) for x in (-2, -(2**63) + 77, -(2**31) - 99)]
            must_fail = kind not in ("bool", "int32_t", "int64_t", "uint64_t")
        for value in bad:
            arguments = plausible_arguments(parameters)
            arguments[i] = value
            status = getattr(LIBRARY, function)(*arguments)
            assert must_fail <= status < INTERNAL, (name, value, LIBRARY.kfuse_last_error())
            assert status == 0 or LIBRARY.kfuse_last_error().startswith(function.encode())
