"""A second process under torch.compile reuses what the first has made."""

import textwrap

import pytest
from conftest import need, run_python

torch = need("torch")

MODEL = """
import torch, kfuse.torch
from torch._dynamo.utils import counters
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(6, 5)
).eval()

def function(x):
    y = model(x)
    return torch.cummax(y.transpose(1, 2)[:, 1:], 1)[0].exp().mT

def check(compiled, batch=3, trains=False):
    x = torch.randn(batch, 4, 8, requires_grad=trains)
    found, expected = compiled(x), function(x)
    torch.testing.assert_close(found, expected)
    if trains:
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (found, expected)))

def all_kinds():
    for options in ({}, {"dynamic": True}, {"options": {"freeze": True}}):
        torch.compiler.reset()
        with torch.no_grad():
            check(torch.compile(function, backend="kfuse", **options))
    torch.compiler.reset()
    check(torch.compile(function, backend="kfuse"), trains=True)
    return counters["aot_autograd"]["autograd_cache_hit"]
"""


@pytest.fixture
def in_new_process(tmp_path, monkeypatch):
    def run(code, cache="cache"):
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / cache))
        run_python(MODEL + textwrap.dedent(code), cwd=tmp_path)

    return run


def test_the_cache_and_its_artifacts_serve_later_processes(in_new_process):
    in_new_process("""
        assert all_kinds() == 0
        open("artifacts", "wb").write(torch.compiler.save_cache_artifacts()[0])
        open("report", "w").write(repr(kfuse.torch.report().lowered))
    """)
    reuse = """
        kfuse.torch.fuse = None
        assert all_kinds() == 4
        assert open("report").read() == repr(kfuse.torch.report().lowered)
    """
    in_new_process(reuse)
    load = '\n        torch.compiler.load_cache_artifacts(open("artifacts", "rb").read())'
    in_new_process(load + reuse, cache="elsewhere")


def test_precompiled_functions_load(in_new_process):
    functions = """
        def layer(x, w):
            return torch.cummax(torch.tanh(x @ w), 1)[0].exp()
        def twice(x, y):
            x.add_(y)
            return x + y
        x, w = torch.ones(2), torch.randn(2, 2, requires_grad=True)
    """
    save = """
        for f, given in ((layer, (w * 2, w)), (twice, (x, x.clone()))):
            compiled = torch.compile(f, backend="kfuse", fullgraph=True)
            compiled.aot_compile((given, {})).save_compiled_function(f.__name__)
    """
    use = """
        kfuse.torch.fuse = None
        def load(name):
            return torch.compiler.load_compiled_function(open(name, "rb"), f_globals=globals())
        results = load("layer")(w * 3, w), layer(w * 3, w)
        torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), w)) for y in results))
        assert load("twice")(x, x.clone()).tolist() == [3, 3] and x.tolist() == [2, 2]
        try:
            load("twice")(x, x[:])
        except RuntimeError as error:
            assert "shares memory" in str(error)
        else:
            raise AssertionError("it ran")
    """
    in_new_process(functions + save)
    in_new_process(functions + use, cache="elsewhere")


def test_dynamos_own_precompilation_skips_the_back_end(in_new_process, monkeypatch):
    monkeypatch.setenv("TORCH_CACHING_PRECOMPILE", "1")
    use = """
        with torch.no_grad():
            check(torch.compile(function, backend="kfuse"))
    """
    in_new_process(use + "    torch.compiler.save_cache_artifacts()")
    in_new_process(use + '    assert not counters["aot_autograd"]["total"]')


def test_dynamos_own_precompilation_refuses_new_overlaps(in_new_process, monkeypatch):
    monkeypatch.setenv("TORCH_CACHING_PRECOMPILE", "1")
    use = """
        @torch.compile(backend="kfuse")
        def twice(x, y):
            x.add_(y)
            return x + y
        x = torch.ones(2)
        assert twice(x, x.clone()).tolist() == [3, 3]
    """
    overlap = """
        assert not counters["aot_autograd"]["total"]
        try:
            twice(x, x[:])
        except RuntimeError as error:
            assert "shares memory" in str(error) and x.tolist() == [2, 2]
        else:
            raise AssertionError("it ran")
    """
    in_new_process(use + "    torch.compiler.save_cache_artifacts()")
    in_new_process(use + overlap)


def test_an_op_that_is_not_pytorchs_is_traced_afresh(in_new_process):
    in_new_process("""
        @torch.library.custom_op("mine::same", mutates_args=())
        def same(x: torch.Tensor) -> torch.Tensor:
            return x.clone()
        same.register_fake(torch.empty_like)
        for factor in (2, 3):
            same.register_autograd(lambda _, gradient: gradient * factor)
            torch.compiler.reset()
            x = torch.ones(2, requires_grad=True)
            torch.compile(lambda x: same(x).sum(), backend="kfuse")(x).backward()
            assert x.grad.tolist() == [factor] * 2
    """)
