"""Config, stats, plans, programs, the host's callbacks, and threads."""

import ctypes
import json
import pickle
import shutil
import threading
import time

import numpy as np
import pytest
from conftest import run_python
from numpy.testing import assert_allclose

import kfuse as kf


def spelled_softmax(x):
    e = kf.exp(x - kf.max(x, axis=-1, keepdims=True))
    return e / kf.sum(e, axis=-1, keepdims=True)


def test_a_softmax_is_one_kernel_until_fusion_is_turned_off():
    x = kf.asarray(np.full((64, 1000), 0.5, np.float32))
    y = spelled_softmax(x)
    assert 'pattern "softmax"' in kf.explain(y)
    assert_allclose(y.numpy(), 0.001)
    stats = kf.stats()
    assert (stats.fused_executions, stats.kernel_launches_saved, stats.fusion_rate()) == (5, 4, 1)
    assert json.loads(stats.to_json())["kernel_launches"] == 1
    kf.configure(kf.FusionConfig(enabled=False))
    assert (x + 1).is_evaluated


def test_the_config_is_a_value():
    config = kf.FusionConfig(max_fusion_ops=32).with_cache_size(5)
    assert (config.max_fusion_ops, config.cache_max_entries, config.enabled) == (32, 5, True)
    assert (
        kf.FusionConfig.from_json(config.to_json()) == pickle.loads(pickle.dumps(config)) == config
    )
    with pytest.raises(kf.Error, match="max_fusion_ops") as caught:
        kf.configure(config.with_max_fusion_ops(9999))
    assert pickle.loads(pickle.dumps(caught.value)).code == "invalid_config"


def test_the_fixed_limits_are_one_call_away():
    def limits(config):
        return config.max_pending_ops, config.max_fusion_ops, config.fuse_by_cost

    assert limits(kf.FusionConfig()) == (2048, 1024, True)
    assert limits(kf.FusionConfig.fixed_limits()) == (64, 16, False)


@pytest.mark.parametrize("wrap", [lambda function: function, kf.compile])
@pytest.mark.parametrize(("limits", "launches"), [({}, 1), ({"max_fusion_ops": 16}, 3)])
def test_a_limit_that_is_set_binds(wrap, limits, launches):
    def count_up(x):
        for _ in range(48):
            x = x + 1
        return x

    kf.configure(kf.FusionConfig(**limits))
    assert wrap(count_up)(kf.asarray([0.0, 1])).tolist() == [48, 49]
    assert kf.stats().kernel_launches == launches


def test_stats_subtract_and_count_what_is_computed_again():
    x = kf.asarray([1.0, 2, 3])
    held = x * 2
    kf.eval(held + 1)
    before = kf.stats()
    assert (held - 1).tolist() == [1, 3, 5]
    since = kf.stats() - before
    assert (since.operations_recorded, since.recomputed_ops) == (1, 1)
    assert (since.flops, since.recomputed_flops) == (6, 3)
    assert since.cache_entries == kf.stats().cache_entries
    with pytest.raises(kf.Error, match="fell from"):
        before - kf.stats()


def test_explain_into_gives_the_kernels_of_eval_into_and_writes_nothing():
    memory = np.float32([4, 8])
    weights, momentum = kf.from_dlpack(memory), kf.asarray([2.0, 2])
    following = momentum * 0.5 + kf.asarray([1.0, 3])
    pairs = [(momentum, following), (weights, weights - following)]
    plan = kf.explain_into(pairs)
    assert plan.startswith("3 ops in 1 kernel") and plan.dot.count("subgraph cluster") == 1
    assert (memory.tolist(), kf.stats().kernel_launches) == ([4, 8], 0)
    with kf.profile() as p:
        kf.eval_into(pairs)
    assert {record.name for record in p.records()} == {"multiply, add, subtract, write"}
    assert (memory.tolist(), kf.stats().kernel_launches) == ([2, 4], 1)
    assert "in 2 kernels" in kf.explain_into(weights, kf.flip(weights) + 1)
    assert kf.explain_into([]) == kf.explain()
    with pytest.raises(kf.Error, match="explain_into: it takes a destination and a value"):
        kf.explain_into(weights)


def test_a_destination_that_is_also_a_value_costs_no_more_than_was_explained():
    a, b = kf.asarray([1.0, 2]), kf.asarray([3.0, 4])
    plan = kf.explain_into([(a, b), (b, a)])
    kf.eval_into([(a, b), (b, a)])
    assert kf.stats().kernel_launches == plan.count("bytes moved")
    assert (a.tolist(), b.tolist()) == ([3, 4], [1, 2])


def test_a_plan_draws_itself_with_or_without_graphviz(monkeypatch):
    (y,) = kf.call("<b>", [kf.ones(3) * 2], [(3, kf.float32)], cpu=print)
    plan = kf.explain(y + 1)
    assert plan.dot.count("subgraph cluster") == 2
    if shutil.which("dot"):
        assert plan._repr_html_().startswith("<svg")
    monkeypatch.setenv("PATH", "")
    assert plan._repr_html_().count("<pre style") == 3
    assert "<b>" not in plan._repr_html_()


def test_a_program_follows_sizes_without_calling_python_again():
    calls = []

    def function(x, position):
        calls.append(position)
        rows, columns = x.shape
        pairs = kf.reshape(x[:, : columns // 2 * 2], (rows, -1, 2))
        return kf.sum(pairs, axis=-1) / x.size, x[position] + kf.arange(columns) * -position

    program = kf.Program(function, kf.zeros((4, 6)), 1)
    assert kf.stats().operations_recorded == 0
    for shape, position in [((4, 6), 0), ((1, 9), -1), ((7, 2), -7)]:
        x = np.random.default_rng(0).random(shape, np.float32)
        first, second = program(x, position)
        assert_allclose(
            first.numpy(),
            x[:, : shape[1] // 2 * 2].reshape(shape[0], -1, 2).sum(-1) / x.size,
            rtol=1e-6,
        )
        assert_allclose(second.numpy(), x[position] + np.arange(shape[1]) * -position, rtol=1e-6)
    assert len(calls) == 1
    for position in (7, -8, 15):
        with pytest.raises(kf.Error, match="squeeze"):
            program(x, position)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.shape[0] == 2 else -x,
        lambda x: x * len(x),
        lambda x: x * int(x.size),
        lambda x: x * x[0].item(),
    ],
)
def test_a_program_cannot_keep_an_examples_number_by_accident(function):
    with pytest.raises((TypeError, kf.Error)):
        kf.Program(function, kf.ones(2))
    assert kf.ones(2).shape == (2,)


def test_an_external_op_gets_arrays_and_its_exception_is_the_cause():
    attempts = []

    def matmul(inputs, outputs):
        attempts.append(inputs[1].flags.c_contiguous)
        if len(attempts) == 1:
            raise ZeroDivisionError
        np.matmul(*inputs, out=outputs[0])

    x = kf.asarray([[1.0, 2], [3, 4]])
    (y,) = kf.call(
        "matmul", [x * 2, x.T], [((2, 2), x.dtype)], cpu=matmul, layout=["contiguous", "strided"]
    )
    with pytest.raises(kf.Error, match="matmul") as caught:
        kf.eval(y)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert (y + 1).tolist() == [[11, 23], [23, 51]]
    assert attempts == [False, False]


def test_an_engine_runs_on_the_hosts_threads_and_memory():
    blocks, loops = {}, []

    def allocate(size, alignment):
        block = ctypes.create_string_buffer(size + alignment)
        address = -(-ctypes.addressof(block) // alignment) * alignment
        blocks[address] = block
        return address

    def parallel_for(count, body):
        loops.append(count)
        for i in range(count):
            body(i)

    allocator = (allocate, lambda address, _: blocks.pop(address))
    engine = kf.Engine(threads=3, parallel_for=parallel_for, allocator=allocator)
    y = kf.exp(kf.zeros(1 << 20, engine=engine))
    assert y.numpy().sum() == 1 << 20
    assert (loops, len(blocks), engine.stats().kernel_launches, kf.stats().kernel_launches) == (
        [3],
        1,
        1,
        0,
    )
    del y
    assert not blocks


def test_a_context_keeps_its_ops_apart():
    with kf.default_engine().make_context() as context:
        y = kf.ones(2) + 1
    kf.synchronize()
    assert (context.pending_ops, y.is_evaluated) == (1, False)


@pytest.mark.parametrize("limit", [1, 64])
def test_python_exits_while_daemon_threads_compute(limit):
    result = run_python(f"""
        import threading, time
        import kfuse as kf

        kf.configure(kf.FusionConfig(max_pending_ops={limit}, cache_max_entries=1))
        pending = kf.arange(5.0) + 1

        def work(size):
            while True:
                kf.eval(kf.sum(kf.exp(kf.arange(size) * 1e-9) + 1))

        def call_back():
            while True:
                kf.eval(kf.call("nap", [], [((), kf.bool)], cpu=lambda *_: time.sleep(1e-4)))

        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        slow = Slow()
        threading.Thread(target=call_back, daemon=True).start()
        for size in (4, 1 << 20):
            threading.Thread(target=work, args=(size,), daemon=True).start()
        time.sleep(0.2)
    """)
    assert not result.stderr


def test_an_op_on_another_threads_running_callback_does_not_hold_the_gil():
    entered = threading.Event()

    def slowly(_inputs, outputs):
        entered.set()
        time.sleep(0.05)
        outputs[0][...] = 3

    results = []

    def work():
        results.extend(kf.call("slow", [], [((), kf.float32)], cpu=slowly))
        kf.eval(results)

    thread = threading.Thread(target=work)
    thread.start()
    entered.wait()
    assert (results[0] + 1).item() == 4
    thread.join()


@pytest.mark.parametrize("enabled", [True, False])
def test_python_runs_while_a_kernel_does(enabled):
    started, finished = threading.Event(), threading.Event()
    engine = kf.Engine(kf.FusionConfig(enabled=enabled), threads=1)
    x = kf.broadcast_to(kf.asarray([1.0], dtype=kf.float64, engine=engine), (1 << 28,))

    def work():
        started.set()
        kf.eval(kf.var(x))
        finished.set()

    thread = threading.Thread(target=work)
    thread.start()
    started.wait()
    seen_running = False
    while not finished.is_set():
        stats = engine.stats()
        seen_running |= stats.compilations == 1 and stats.kernel_launches == 0
        time.sleep(0.001)
    thread.join()
    assert seen_running


def test_exit_with_work_pending_is_quiet():
    code = """
        import numpy as np, kfuse as kf
        x = kf.from_dlpack(np.ones(3))
        y = kf.call("op", [x + 1], [(3, x.dtype)], cpu=print)
        kept = (x * 2).numpy(), x.__dlpack__(), kf.Program(lambda a: a + x, x)
    """
    assert run_python(code).stderr == ""


def test_cuda_kernels_can_be_looked_at_and_run(gpu):
    y = kf.softmax(kf.ones((8, 1024)) * 2)
    (kernel,) = kf.cuda.compile(y, arch="sm_90")
    assert (kernel.cubin[:4], kernel.spill_bytes, kernel.launch.grid, kernel.measured) == (
        b"\x7fELF",
        0,
        8,
        None,
    )
    assert f"{kernel.registers} registers" in kf.cuda.explain(y, arch="sm_90")
    there = kf.softmax(kf.ones((8, 1024), engine=gpu))
    assert kf.cuda.measure(there)[0].measured.achieved_occupancy > 0
    assert_allclose(there.numpy(), 1 / 1024)
    assert [device.architecture for device in kf.cuda.devices()] == [90, 75]


def test_occupancy_needs_nothing():
    assert (
        kf.cuda.occupancy("sm_90", threads=256, registers=36, shared_bytes=0).max_active_blocks == 6
    )
    optimizer = kf.cuda.LaunchOptimizer(
        kf.cuda.DeviceProperties.of("sm_90"), kf.cuda.LaunchHeuristics(max_block_size=64)
    )
    request = kf.cuda.LaunchRequest(kernel=kf.cuda.KernelResources(registers=32), items=1 << 24)
    assert optimizer.optimize(request).block == 64
    with pytest.raises(kf.Error, match="block_size"):
        kf.cuda.LaunchHeuristics(block_size=64)
