"""Corners in which torch.compile(backend="kfuse") must give eager mode's value, or its error."""

import math
import subprocess
import sys

import pytest
from conftest import TORCH_DEVICE
from torch_support import compiled, fresh_compiler, torch  # noqa: F401

import kfuse.torch
from kfuse.torch._partition import fuse

pytestmark = pytest.mark.skipif(TORCH_DEVICE != "cpu", reason="they are the CPU kernels' corners")

HALVES = [torch.bfloat16, torch.float16]
SMALL_INTEGERS = [torch.int8, torch.int16, torch.uint8]
attend = torch.nn.functional.scaled_dot_product_attention


def assert_as_eager(function, *arguments, **options):
    exact = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(
        compiled(function)(*arguments), function(*arguments), **exact | options
    )
    assert not kfuse.torch.report().left


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_many_additions_to_one_place_are_rounded_once(dtype):
    def sums(total, index, ones):
        return total.index_add(0, index, ones), total.scatter_add(0, index, ones)

    index, ones = torch.zeros(3072, dtype=torch.long), torch.ones(3072, dtype=dtype)
    for result in compiled(sums)(torch.zeros(2, dtype=dtype), index, ones):
        assert result.tolist() == [3072, 0]
    x = torch.zeros(2, dtype=dtype, requires_grad=True)
    compiled(lambda x: x.gather(0, index) + x.index_select(0, index))(x).backward(ones)
    assert x.grad.tolist() == [6144, 0]


def test_index_fill_counts_from_the_end():
    def fill(x, index):
        return (x + 1).index_fill(1, index, 7), x.index_fill(0, index, torch.tensor(2.5))

    assert_as_eager(fill, torch.randn(3, 4), torch.tensor([-1, 0]))
    with pytest.raises(IndexError):
        compiled(fill)(torch.randn(3, 4), torch.tensor([-5, 0]))


@pytest.mark.parametrize(("trains", "dynamic"), [(False, False), (False, True), (True, False)])
def test_causal_attention_ignores_a_caches_unused_tail(trains, dynamic):
    q, k, v = (torch.randn(2, 3, n, 16, requires_grad=trains) for n in (64, 100, 100))
    expected = attend(q, k[:, :, :64], v[:, :, :64], is_causal=True)
    k.data[:, :, 64:] = v.data[:, :, 64:] = math.nan
    result = compiled(lambda *x: attend(*x, is_causal=True), dynamic=dynamic)(q, k, v)
    torch.testing.assert_close(result, expected)
    if trains:
        gradients = [torch.autograd.grad(y.square().sum(), (q, k, v)) for y in (result, expected)]
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_number_beside_a_16_bit_float_is_rounded_as_in_eager_mode(dtype):
    def each(x):
        return x - 0.1, 0.1 - x, x + 1001, x * 0.1, x / 0.3, x.abs() ** 1.7, x - 0.1 == 0

    assert_as_eager(each, torch.cat([torch.tensor([0.1]), torch.randn(255)]).to(dtype))


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, *SMALL_INTEGERS], ids=str)
def test_casts_out_of_range_are_eager_modes(dtype):
    values = [math.nan, math.inf, -math.inf, 1e30, -1e30, 3e9, 70000.5, 300, -200, -1.5, 0.9]
    assert_as_eager(lambda x: x.to(dtype), torch.tensor(values))


def test_nan_is_no_index():
    with pytest.raises(IndexError):
        compiled(lambda table, x: table[x.long()])(torch.arange(4.0), torch.tensor([math.nan]))


@pytest.mark.parametrize("dtype", SMALL_INTEGERS, ids=str)
def test_small_integers_stay_in_one_program(dtype):
    def layer(x, weight, scale):
        return x @ (weight.float() * scale).T, (weight + weight).sum(0), weight > 300

    weight = torch.randint(0, 100, (24, 16), dtype=dtype)
    assert_as_eager(layer, torch.randn(1, 16), weight, torch.rand(24, 1), rtol=1e-4, atol=1e-3)
    assert kfuse.torch.report().programs == 1


def test_an_lstm_cell_is_one_program():
    with torch.no_grad():
        cell, x = torch.nn.LSTMCell(8, 8), torch.randn(4, 8)
        torch.testing.assert_close(compiled(lambda x: cell(x * 2))(x), cell(x * 2))
    assert (kfuse.torch.report().programs, kfuse.torch.report().left) == (1, {})


def test_a_view_that_ends_a_program_is_in_the_report():
    compiled(lambda x: (x + 1).diagonal() * 2)(torch.randn(4, 4))
    report = kfuse.torch.report()
    assert (report.programs, [op for op, _ in report.left]) == (2, ["aten.diagonal.default"])


def test_frozen_weights_follow_writes_that_leave_the_version_alone():
    weight, x = torch.nn.Parameter(torch.randn(16, 24)), torch.randn(4, 16)
    frozen = compiled(lambda x: (x @ weight).relu(), options={"freeze": True})
    weight.grad = torch.randn_like(weight)
    for change in (lambda: None, torch.optim.Adam([weight], fused=True).step, weight.data.neg_):
        change()
        with torch.no_grad():
            torch.testing.assert_close(frozen(x), (x @ weight).relu())


GROWING_LENGTHS = """
import torch
import kfuse.torch

def resident_mib():
    with open("/proc/self/statm") as figures:
        return int(figures.read().split()[1]) // 256

run = torch.compile(lambda x: (x * 2 + 1).softmax(-1), backend=kfuse.torch.backend, dynamic=True)
for length in range(2, 4002):
    x = torch.ones(length, 128)
    for _ in range({calls}):
        run(x)
    if length == 100:
        before = resident_mib()
print(resident_mib() - before)
"""


@pytest.mark.parametrize(("calls", "most_mib"), [(2, 48), (3, 160)])
def test_memory_is_flat_over_growing_lengths(calls, most_mib):
    """With three calls each length has an executable, which the cache's bound allows."""
    script = GROWING_LENGTHS.format(calls=calls)
    run = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    assert int(run.stdout) < most_mib


def test_dropout_is_reported_with_its_remedy():
    compiled(lambda x: torch.dropout(x + 1, 0.5, True) * 2)(torch.randn(4, 4))
    assert "fuse_random" in str(kfuse.torch.report())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
@pytest.mark.parametrize(
    "update",
    [
        lambda cache, at, rows: cache.index_copy_(0, at, rows),
        lambda cache, at, rows: cache.index_put_((at,), rows),
        lambda cache, at, rows: cache.index_fill_(0, at, 3),
        lambda cache, at, rows: cache.index_add_(0, at, rows),
        lambda cache, at, rows: cache.scatter_(0, at[:, None].expand_as(rows), rows),
        lambda cache, at, rows: cache.scatter_add_(0, at[:, None].expand_as(rows), rows),
    ],
)
def test_an_indexed_update_writes_in_place_or_not_at_all(update, dtype):
    def step(cache, at, rows):
        update(cache, at, rows + 1)
        return cache.sum(1)

    ours, theirs = (torch.arange(24).view(4, 6).to(dtype).T for _ in range(2))
    rows, fused = torch.ones(2, 4, dtype=dtype), compiled(step)
    for at in map(torch.tensor, ([1, 4], [5, 0], [2, 3])):
        assert torch.equal(fused(ours, at, rows), step(theirs, at, rows))
    with pytest.raises(IndexError if not kfuse.torch.report().left else (IndexError, RuntimeError)):
        fused(ours, torch.tensor([6, 0]), rows)
    assert torch.equal(ours, theirs)
    assert dtype is torch.bfloat16 or not kfuse.torch.report().left


def test_a_replay_sees_when_its_arguments_come_to_overlap():
    def shift(to, source):
        to.copy_(source + 1)

    trace = torch.fx.experimental.proxy_tensor.make_fx(shift, tracing_mode="fake")
    module, _ = fuse(trace(torch.ones(64), torch.ones(64)))
    for start in (128, 128, 128, 48, 128, 16):
        ours, theirs = torch.arange(256.0), torch.arange(256.0)
        module(ours[start : start + 64], ours[:64])
        shift(theirs[start : start + 64], theirs[:64])
        assert torch.equal(ours, theirs)


def test_written_arguments_may_overlap_in_some_calls_only():
    def step(x, y):
        x.add_(1)
        return y * 2

    def call(function, start):
        memory = torch.arange(8.0)
        other = torch.full((4,), 7.0)[1:3] if start is None else memory[start : start + 2]
        return function(memory[:2], other), memory

    # Each compilation finds the earlier ones' graphs in PyTorch's cache.
    for starts in [(None, 0, 1, 2, None), (1, None, 0, 1, 4), (0, 1), (4, 2, 0, None)]:
        torch.compiler.reset()
        fused = compiled(step)
        for start in starts:
            torch.testing.assert_close(call(fused, start), call(step, start))


def test_dropout_of_whole_channels_is_fused_on_request():
    drop = compiled(lambda x: torch.nn.functional.dropout2d(x, 0.25), options={"fuse_random": True})
    kept = drop(torch.ones(64, 64, 2, 2)).flatten(2) != 0
    assert torch.equal(kept.all(2), kept.any(2))
    assert 0.7 < kept.float().mean() < 0.8
    assert not any("bernoulli" in op for op, _ in kfuse.torch.report().left)
