import numpy as np
import pytest

import kfuse as kf
from kfuse import experimental


def numpy_executor(seen):
    def run(work):
        seen.append(work.ops)
        values, inputs = [], iter(work.inputs)
        for op in work.ops:
            operands = [values[i] for i in op.operands]
            if op.name == "input":
                values.append(next(inputs))
            elif op.name == "full":
                values.append(np.full(op.shape, op.value, op.dtype.name))
            elif op.name == "sum":
                values.append(operands[0].sum(op.axes).reshape(op.shape))
            else:
                values.append(getattr(np, op.name)(*operands))
        for output, place in zip(work.outputs, work.results, strict=True):
            output[...] = values[place]

    return run


def test_an_executor_runs_what_it_supports_and_fills_the_database(tmp_path):
    engine, seen = kf.Engine(), []
    experimental.add_executor(
        "numpy",
        numpy_executor(seen),
        ["add", "multiply", "sum"],
        memory=lambda: (1 << 30, 1 << 31),
        engine=engine,
    )
    config = kf.SelectionConfig("prefer", preferred="numpy", devices=[kf.Device("cpu"), "numpy"])
    engine.selection = config
    assert engine.selection == config
    assert [(s.device, s.score > 0, s.copy_seconds) for s in engine.calibrate()] == [
        ("cpu", True, None),
        ("numpy", True, None),
    ]
    seen.clear()
    x = kf.asarray([[1, 2], [3, 4]], engine=engine)
    y = kf.sum(x.T * (2**60 + 1), axis=1)
    (work,) = engine.workloads([y])
    assert y.tolist() == [4 * (2**60 + 1), 6 * (2**60 + 1)]
    assert [op.name for op in seen[0]] == ["input", "full", "multiply", "sum"]
    assert "numpy: it does not support negative" in kf.explain(-x)
    assert (-x).tolist() == [[-1, -2], [-3, -4]]
    assert len(seen) == 1

    engine.performance_database().save(tmp_path / "times.json")
    database = kf.Engine().performance_database()
    database.load(tmp_path / "times.json")
    assert (database.best_device(work), database.find(work, "cpu")) == ("numpy", None)
    assert (database.find(work, "numpy").runs, work.elements, work.parallelism) == (1, 4, 2)
    database.clear()
    assert database.entries() == []


def test_an_executors_exception_is_the_cause_of_the_error():
    engine = kf.Engine()
    experimental.add_executor("broken", lambda _: 1 / 0, ["exp"], engine=engine)
    engine.selection = kf.SelectionConfig("fastest", devices=["broken"])
    y = kf.exp(kf.asarray([0.0], engine=engine))
    with pytest.raises(kf.Error, match="broken") as caught:
        y.tolist()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    engine.selection = kf.SelectionConfig()
    assert y.tolist() == [1]


def test_a_bad_config_is_named():
    with pytest.raises(kf.Error, match=r'strategy is "quickest".*fastest'):
        kf.SelectionConfig("quickest")
    with pytest.raises(kf.Error, match='devices has "metal"'):
        kf.Engine().selection = kf.SelectionConfig("fastest", devices=["metal"])
    config = kf.SelectionConfig("prefer", preferred="cuda", watts={"cuda": 70})
    assert (config.strategy, config.preferred, config.watts) == ("prefer", "cuda:0", {"cuda:0": 70})
    with pytest.raises(AttributeError):
        config.strategy = "fastest"
