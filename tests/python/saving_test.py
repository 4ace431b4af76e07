"""Program.save, kf.load and pickles."""

import copy
import pickle

import numpy as np
import pytest
from conftest import need

import kfuse as kf

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def scaled():
    weights = kf.asarray(np.float32([1, 10, 100]))
    return kf.Program(lambda count, x: [x[:count] * weights], 1, X)


def test_a_loaded_program_is_called_as_the_saved_one_was(tmp_path):
    scaled().save(tmp_path / "é.kfuse")
    for f in (
        kf.load(tmp_path / "é.kfuse"),
        pickle.loads(pickle.dumps(scaled())),
        copy.deepcopy(scaled()),
    ):
        assert f.arguments == ["count", "x"]
        for result in (
            f(3, np.tile(X, (2, 1))),
            f(x=np.asfortranarray(np.tile(X, (2, 1))), count=3),
        ):
            assert isinstance(result, list)
            np.testing.assert_array_equal(result[0], X[[0, 1, 0]] * [1, 10, 100])
        with pytest.raises(kf.Error, match="x is missing"):
            f(1)
        with pytest.raises(kf.Error, match="y is not among"):
            f(1, y=X)


def test_it_loads_onto_a_gpu(tmp_path, gpu):
    scaled().save(tmp_path / "f.kfuse")
    (result,) = kf.load(tmp_path / "f.kfuse", engine=gpu)(1, X)
    assert str(result.device) == "cuda:0"
    np.testing.assert_array_equal(result.to_device("cpu"), [[0, 10, 200]])


def test_a_loaded_program_has_gradients(tmp_path):
    weights = kf.asarray(X)
    kf.Program(lambda x: kf.sum(x * x * weights), X).save(tmp_path / "f.kfuse")
    np.testing.assert_array_equal(kf.grad(kf.load(tmp_path / "f.kfuse"))(kf.asarray(X)), 2 * X * X)


def test_other_tools_read_its_weights(tmp_path):
    scaled().save(tmp_path / "f.kfuse")
    (weights,) = need("safetensors.numpy").load_file(tmp_path / "f.kfuse").values()
    np.testing.assert_array_equal(weights, [1, 10, 100])


def test_damaged_weights_are_found_when_asked(tmp_path):
    path = tmp_path / "f.kfuse"
    scaled().save(path)
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    with pytest.raises(kf.Error, match="weights do not match"):
        kf.load(path, verify=True)


def test_an_external_op_is_refused_before_anything_is_written(tmp_path):
    def op(x):
        return kf.call("copy", [x], [(x.shape, x.dtype)], cpu=lambda given, out: None)

    with pytest.raises(kf.Error, match="holds no code"):
        kf.Program(op, X).save(tmp_path / "f.kfuse")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("how", "why"),
    [
        ({"arguments": ["a"]}, "2 arguments"),
        ({"arguments": ["a", "a"]}, "used twice"),
        ({"axes": {"y": []}}, "no such tensor"),
        ({"axes": {"x": ["n"]}}, "2 axes"),
        ({"state": {"x": X[0]}}, "first value"),
    ],
)
def test_a_description_must_fit(how, why):
    with pytest.raises(kf.Error, match=why):
        scaled().described(**how)
