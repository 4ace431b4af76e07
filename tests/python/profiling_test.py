import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from conftest import need, run_python

import kfuse as kf
from kfuse.profiling import AlertType, LaunchRecord, RecordKind, Severity, Timer, Trend


def launches(profiler):
    return [record for record in profiler.records() if record.kind == RecordKind.kernel]


def slow_down(engine):
    for seconds in [1.0] * 50 + [2.5] * 40:
        engine.submit(LaunchRecord(name="own", device="metal", seconds=seconds, elements=10))


def test_a_profile_prints_and_saves_a_trace(tmp_path):
    x = kf.asarray([[1.0, 2, 3]])
    before = time.monotonic()
    with kf.profile() as p:
        kf.eval(kf.softmax(x * 2))
    kf.eval(x + 1)
    (record,) = launches(p)
    assert (record.name, record.device, record.bytes) == ("multiply, softmax", "cpu", 24)
    assert before < record.start_seconds < time.monotonic()
    assert record.grid is None and "grid" not in repr(record) and "threads=1" in repr(record)
    assert (record.label, record.shapes) == ("", "[1, 3] -> [1, 3]")
    kf.default_engine().set_peak("cpu", 50, 100)
    assert kf.default_engine().peak().gb_per_second == 50
    assert launches(p)[0].throughput.bandwidth_share == record.throughput.gb_per_second / 50
    assert p.totals().last_kernel_seconds == record.seconds
    assert [device.device for device in p.devices()] == ["cpu"]
    assert "multiply, softmax" in p.summary()
    p.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "kernel"] == [record.name]


def test_labels_nest_decorate_and_end_with_an_exception():
    @kf.label("layer")
    def layer(x):
        return x * 2

    x = kf.asarray([1.0, 2])
    with pytest.raises(ZeroDivisionError), kf.label("forward"):
        y = layer(x)
        _ = 1 / 0
    with kf.profile() as p:
        for each in (y, layer(x), x + 1):
            kf.eval(each)
    assert [record.label for record in launches(p)] == ["forward/layer", "layer", ""]
    assert "forward/layer: [2] -> [2]" in p.summary()


def test_labels_reach_compiled_functions_and_arrays():
    import kfuse.array_api as xp

    step = kf.compile(kf.label("body")(lambda x: x * 2))
    x, array = kf.asarray([1.0, 2]), xp.asarray([1.0] * 100_000)
    with kf.profile() as p:
        for name in "abc":
            with kf.label(name):
                step(x)
        with kf.label("numpy"):
            doubled = array * 2
        kf.eval(doubled)
    assert [record.label for record in launches(p)] == ["a/body", "b/body", "c/body", "numpy"]


def test_scopes_nest_and_end_with_an_exception():
    x = kf.asarray([1.0])
    with kf.profile() as outer:
        with pytest.raises(ZeroDivisionError), kf.profile() as inner, outer:
            kf.eval(x + 1)
            _ = 1 / 0
        kf.eval(x * 2)
    assert not outer.is_running
    assert (outer.totals().launches, inner.totals().launches) == (2, 1)


def test_odd_names_stay_text_in_the_trace_and_the_picture(tmp_path):
    name = 'a "b" \\n <i>&amp; 行列'
    (y,) = kf.call(name, [], [((1,), kf.float32)], cpu=lambda *_: None)
    picture = kf.explain(y).dot
    with kf.profile() as p:
        kf.eval(y)
    p.save_trace(tmp_path / "t.json")
    assert json.loads((tmp_path / "t.json").read_bytes())["traceEvents"][-1]["name"] == name
    assert name in p.summary()
    if shutil.which("dot"):
        drawn = subprocess.check_output(["dot", "-Tsvg"], input=picture.encode())
        assert name in ElementTree.fromstring(drawn).itertext()


def test_it_sees_the_torch_engine_that_is_made_inside_it():
    need("torch")
    run_python("""
        import torch
        import kfuse as kf

        with kf.profile() as p, kf.monitor() as m:
            torch.compile(lambda x: torch.tanh(x * 2), backend="kfuse")(torch.ones(8))
        assert p.totals().launches == m.metrics().operations == 1
        assert "multiply, tanh" in p.summary()
    """)


def test_a_gpus_launches_and_timer(gpu):
    gpu.set_peak("cuda:0", 100, 1000)
    x = kf.asarray([1.0, 2], engine=gpu)
    with kf.profile(gpu) as p, kf.profile() as others, Timer(gpu.context()) as timer:
        kf.eval(kf.exp(x))
    (record,) = launches(p)
    assert (record.device, record.grid, record.threads) == ("cuda:0", 1, None)
    assert timer.seconds() >= record.seconds > 0 and timer.is_ready
    assert others.records() == []


def test_the_monitor_calls_back_and_can_be_polled():
    heard = []
    with kf.monitor(on_alert=heard.append, degradation_ratio=1.5) as m:
        slow_down(kf.default_engine())
    assert [(a.type, a.severity, a.name) for a in heard] == [
        (AlertType.degradation, Severity.critical, "own")
    ]
    exported = json.loads(m.to_json())
    assert exported["alerts"][0]["message"] == m.take_alerts()[0].message == heard[0].message
    assert exported["options"]["degradation_ratio"] == m.options.degradation_ratio == 1.5
    (window,) = m.windows()
    assert (window.count, window.trend, window.max_seconds) == (90, Trend.stable, 2.5)
    assert window.throughput.gb_per_second is None
    assert m.predicted_seconds("own", "metal", 20) == 2
    assert m.predicted_seconds("own", "cpu", 20) is None
    m.clear()
    assert m.metrics().operations == 0


def test_a_callback_that_raises_is_reported_and_an_interrupt_is_not_lost(monkeypatch):
    shown = []
    monkeypatch.setattr(sys, "unraisablehook", lambda raised: shown.append(raised.exc_type))
    engine = kf.Engine()
    with kf.monitor(engine, on_alert=lambda _: 1 / 0) as m:
        slow_down(engine)
    assert shown == [ZeroDivisionError]
    assert "ZeroDivisionError" in m.take_alerts()[1].message
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupted = kf.monitor(engine, on_alert=lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt), interrupted:
        slow_down(engine)
        time.sleep(0.01)
    signal.signal(signal.SIGINT, previous)


def test_a_dropped_monitor_stops():
    heard = []
    kf.monitor(on_alert=heard.append).start()
    gc.collect()
    slow_down(kf.default_engine())
    assert heard == []


def test_one_that_is_running_at_exit_is_harmless():
    result = run_python("""
        import kfuse as kf

        m = kf.monitor(on_alert=print)
        m.start()
        kf.eval(kf.arange(9) + 1)
    """)
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("part", "action"),
    [
        ("window_samples is 0", lambda: kf.monitor(window_samples=0)),
        ("window_samples cannot be 'many'", lambda: kf.monitor(window_samples="many")),
        ("windows is no field", lambda: kf.monitor(windows=1)),
        ("on_alert", lambda: kf.monitor(on_alert=3)),
        ("Label: .*name", lambda: kf.label("")(print)()),
        ("max_records", lambda: kf.profile(max_records=-1)),
        ("seconds is -1", lambda: kf.Engine().submit(LaunchRecord(name="k", seconds=-1))),
        ("cannot write", lambda: kf.profile().save_trace("no/such/folder/trace.json")),
    ],
)
def test_bad_input_names_its_field(part, action):
    with pytest.raises(kf.Error, match=part):
        action()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_threads_start_once_they_have_been_worth_it():
    run_python("""
        import numpy as np, kfuse as kf
        x = kf.asarray(np.ones((256, 1024), np.float32), engine=kf.Engine(threads=2))
        with kf.profile(x.engine) as p:
            for _ in range(50):
                kf.eval(kf.softmax(x))
        threads = [record.threads for record in p.records() if record.threads]
        assert threads == sorted(threads) and (threads[0], threads[-1]) == (1, 2), threads
    """)
