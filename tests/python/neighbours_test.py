"""Sharing a process, and arrays, with libraries that have an LLVM or a thread pool of their own."""

import pytest
from conftest import need, run_python

for framework in ("torch", "jax", "numba"):
    need(framework)

USES = {
    "kfuse": "assert kfuse.sum(kfuse.softmax(kfuse.ones((512, 1024)) * 2)).item() == 512",
    "torch": "assert torch.ones(1 << 20).exp().gt(2).all()",
    "jax": "assert jax.jit(lambda x: (x * 2).sum())(jax.numpy.ones(1 << 20)) == 1 << 21",
    "numba": "assert numba.njit(parallel=True)(lambda x: x.sum())(numpy.ones(9999)) == 9999",
}

EXCHANGE = """
x = kfuse.arange(6.0)
assert torch.from_dlpack(kfuse.flip(x.copy())).tolist() == [5, 4, 3, 2, 1, 0]
assert jax.numpy.from_dlpack(x * 2).tolist() == [0, 2, 4, 6, 8, 10]
assert (kfuse.from_dlpack(jax.numpy.arange(3.0)) + 1).tolist() == [1, 2, 3]
shared = torch.arange(6, dtype=torch.bfloat16).view(2, 3).T[1:]
assert torch.from_dlpack(kfuse.from_dlpack(shared)).data_ptr() == shared.data_ptr()
assert kfuse.asarray(shared).tolist() == [[1, 4], [2, 5]]
assert kfuse.asarray(torch.ones(1, requires_grad=True)).tolist() == [1]
assert kfuse.asarray(numpy.asarray(jax.numpy.ones(1, "bfloat16"))).dtype == kfuse.bfloat16
"""


@pytest.mark.parametrize("order", [list(USES), list(USES)[::-1]], ids=["kfuse_first", "kfuse_last"])
def test_all_work_in_either_import_order(order):
    lines = ["import numpy", *(f"import {name}\n{USES[name]}" for name in order), *USES.values()]
    run_python("\n".join(lines) + EXCHANGE)


def test_kfuse_does_not_import_what_is_large():
    run_python(
        "import sys, kfuse; kfuse.ones(1).numpy()\n"
        "assert not {'torch', 'numpy.random', 'hashlib'} & set(sys.modules)"
    )
