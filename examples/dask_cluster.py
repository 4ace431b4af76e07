"""Chunks of a Dask array that are kfuse's, on a cluster of local processes.

Each worker fuses the ops of its chunks. They share the disk cache, so one that starts later need
not compile what another has. To use more machines, give the Client a scheduler's address.
"""

from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import kfuse as kf
import kfuse.array_api as xp


def energy(x: Any) -> Any:
    """Plain NumPy, for any kind of array."""
    centred = x - x.mean(axis=0)
    return np.sum(np.exp(-(centred**2)) * np.hypot(x, 1), axis=1)


def counters() -> tuple[int, int, int]:
    stats = kf.stats()
    return stats.operations_recorded, stats.kernel_launches, stats.compilations


def main() -> None:
    data = np.random.default_rng(0).standard_normal((4000, 500))
    chunked = da.from_array(data, chunks=(1000, 500)).map_blocks(xp.asarray)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        result = energy(chunked).compute()
        totals = np.sum(list(client.run(counters).values()), axis=0)
    np.testing.assert_allclose(np.asarray(result), energy(data), rtol=1e-12)
    print(f"The result is a {type(result).__module__}.{type(result).__name__}.")
    print("The workers ran {} ops as {} kernels, and compiled {}.".format(*totals))


if __name__ == "__main__":
    main()
