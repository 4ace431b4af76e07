"""Other libraries on kfuse's arrays. Each result is NumPy's, as one of those arrays."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from array_support import assert_same
from conftest import need

import kfuse.array_api as xp

os.environ["SCIPY_ARRAY_API"] = "1"
DRAW = np.random.default_rng(0).standard_normal
X = DRAW((60, 5))
Y = X @ DRAW(5) + 0.1 * DRAW(60)


def without_scalars(result):
    """Code that follows the standard gets arrays with no axes."""
    return list(map(without_scalars, result)) if isinstance(result, tuple) else np.asarray(result)


@pytest.mark.parametrize(
    "line",
    [
        "decomposition.PCA(3, svd_solver='full').fit_transform(x)",
        "discriminant_analysis.LinearDiscriminantAnalysis().fit(x, y > 0).predict_proba(x)",
        "linear_model.Ridge(solver='svd').fit(x, y).predict(x)",
        "naive_bayes.GaussianNB().fit(x, (y < y[0]) * 2).predict_proba(x)",
        "preprocessing.StandardScaler().fit_transform(x)",
        "preprocessing.MinMaxScaler().fit_transform(x)",
        "preprocessing.PolynomialFeatures().fit_transform(x)",
        "metrics.pairwise.rbf_kernel(x)",
        "metrics.r2_score(x, x * 0.9, multioutput='raw_values')",
        "model_selection.train_test_split(x, y, random_state=0)",
    ],
)
def test_scikit_learn(line):
    sklearn = need("sklearn")
    modules = {line.partition(".")[0]: getattr(sklearn, line.partition(".")[0])}
    with sklearn.config_context(array_api_dispatch=True):
        ours = eval(line, modules | {"x": xp.asarray(X), "y": xp.asarray(Y)})
        assert_same(ours, eval(line, modules | {"x": X, "y": Y}), 1e-10)


@pytest.mark.parametrize(
    "line",
    [
        "special.logsumexp(x, axis=0), special.softmax(x, axis=1), special.erf(x), special.ndtr(x)",
        "stats.zscore(x), stats.skew(x), stats.ttest_ind(x, x * 2 + 1), stats.pearsonr(x[:, 0], y)",
        "fft.rfft(x, axis=0), fft.dct(x), fft.fftshift(y)",
        "signal.fftconvolve(y, y[:7]), signal.hilbert(y)",
        "cluster.vq.whiten(x), integrate.trapezoid(x, axis=0)",
    ],
)
def test_scipy(line):
    scipy = need("scipy")
    modules = {name: getattr(scipy, name) for name in re.findall(r"(?<![.\w])([a-z]+)\.", line)}
    ours = eval(line, modules | {"x": xp.asarray(X), "y": xp.asarray(Y)})
    assert_same(ours, without_scalars(eval(line, modules | {"x": X, "y": Y})), 1e-10)


@pytest.mark.parametrize(
    "line",
    [
        "(x - x.mean('time')) / x.std('time')",
        "np.exp(x).where(x > 0).sum('place')",
        "x.isel(time=[1, 5]).transpose().cumsum('place')",
        "xr.concat([x, x.shift(time=1).fillna(0)], 'run').max('run')",
        "x.rolling(time=3).mean()",
        "x.groupby(x.time % 4).mean()",
        "xr.dot(x, x, dim='time')",
    ],
)
def test_xarray(line):
    xr = need("xarray")

    def run(data):
        x = xr.DataArray(data, dims=("time", "place"), coords={"time": np.arange(60)})
        return eval(line, {"xr": xr, "np": np, "x": x}).data

    assert_same(run(xp.asarray(X)), run(X), 1e-12)


def test_dask_on_threads():
    need("dask.array")
    x = sys.modules["dask.array"].from_array(xp.asarray(X), chunks=(16, 3), asarray=False)
    for function in (
        lambda x: (x.T @ x).std(axis=0),
        lambda x: np.where(x > 0, x, 0)[::2].cumsum(0),
    ):
        assert_same(function(x).compute(), function(X), 1e-12)


def test_the_dask_example_and_that_its_workers_share_the_disk_cache(tmp_path):
    need("distributed")
    example = Path(__file__).resolve().parents[2] / "examples/dask_cluster.py"

    def run():
        environment = os.environ | {"KFUSE_CACHE_DIR": str(tmp_path / "cache")}
        text = subprocess.check_output(
            [sys.executable, example], env=environment, text=True, timeout=300
        )
        assert "kfuse.array_api.ndarray" in text
        return map(int, re.findall(r"\d+", text))

    ops, kernels, cold = run()
    *_, warm = run()
    assert kernels < ops and warm < cold
