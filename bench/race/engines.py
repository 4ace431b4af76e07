"""How each engine is given a workload. A process makes only one, so they import what they need."""

import functools
from collections.abc import Callable
from typing import Any

from .workloads import Array, Ops, Workload

Call = Callable[[], Any]


class Kfuse:
    def __init__(self) -> None:
        import kfuse as kf

        self.kf = kf
        self.ops = Ops(
            *(kf.exp, kf.log, kf.erf, kf.sqrt, kf.rsqrt, kf.relu, kf.silu),
            gelu_tanh=lambda x: kf.gelu(x, approximate="tanh"),
            softmax=kf.softmax,
            layer_norm=kf.layer_norm,
            sum=kf.sum,
            row_sum=lambda x: kf.sum(x, axis=-1, keepdims=True),
            row_mean=lambda x: kf.mean(x, axis=-1, keepdims=True),
            row_max=lambda x: kf.max(x, axis=-1, keepdims=True),
            join_rows=lambda parts: kf.concat(parts, axis=-1),
        )

    def bind(self, workload: Workload, arrays: list[Array], threads: int = 0) -> Call:
        """Each call records the ops anew. The engine is new too, so it has compiled nothing."""
        kf, evaluate = self.kf, self.kf.eval
        self.engine = kf.Engine(threads=threads)
        inputs = [kf.asarray(x, engine=self.engine) for x in arrays]
        inputs = [kf.astype(x, getattr(kf, workload.dtype)) for x in inputs]
        evaluate(inputs)
        record = functools.partial(workload.function, self.ops, *inputs)

        def call() -> Any:
            results = record()
            evaluate(results)
            return results

        return call

    def to_numpy(self, x: Array) -> Array:
        return self.kf.astype(x, self.kf.float64).numpy()


def torch_ops() -> Ops:
    import torch
    from torch.nn import functional

    return Ops(
        *(torch.exp, torch.log, torch.erf, torch.sqrt, torch.rsqrt, torch.relu, functional.silu),
        gelu_tanh=lambda x: functional.gelu(x, approximate="tanh"),
        softmax=torch.softmax,
        layer_norm=lambda x, g, h: functional.layer_norm(x, g.shape, g, h),
        sum=torch.sum,
        row_sum=lambda x: x.sum(-1, keepdim=True),
        row_mean=lambda x: x.mean(-1, keepdim=True),
        row_max=lambda x: x.amax(-1, keepdim=True),
        join_rows=lambda parts: torch.cat(parts, -1),
    )


def torch_function(workload: Workload, backend: str | None) -> Callable[..., Any]:
    import torch

    ops = torch_ops()

    def function(*inputs: Array) -> Any:
        return workload.function(ops, *inputs)

    if backend is None:
        return functools.partial(workload.function, ops)
    torch.compiler.reset()
    fused: Callable[..., Any] = torch.compile(
        function, backend=backend, dynamic=False, fullgraph=True
    )
    return fused


def require_vectorised_inductor() -> None:
    """It falls back to scalar code, without a word, if its probe of the compiler fails."""
    from torch._inductor import cpu_vec_isa

    if not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor found no vector instructions, so the race would be unfair")


class Torch:
    def __init__(self, backend: str | None) -> None:
        self.backend = backend
        if backend == "inductor":
            require_vectorised_inductor()
        elif backend == "kfuse":
            import kfuse.torch  # noqa: F401

    def bind(self, workload: Workload, arrays: list[Array]) -> Call:
        import torch

        inputs = [torch.tensor(x, dtype=getattr(torch, workload.dtype)) for x in arrays]
        return functools.partial(torch_function(workload, self.backend), *inputs)

    def to_numpy(self, x: Array) -> Array:
        return x.double().numpy()


class Xla:
    def __init__(self) -> None:
        import jax
        import jax.numpy as jnp

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        jax.config.update("jax_enable_x64", True)
        self.ops: Ops = Ops(
            *(jnp.exp, jnp.log, jax.lax.erf, jnp.sqrt, jax.lax.rsqrt, jax.nn.relu, jax.nn.silu),
            gelu_tanh=jax.nn.gelu,
            softmax=jax.nn.softmax,
            layer_norm=lambda x, g, h: jax.nn.standardize(x, epsilon=1e-5) * g + h,
            sum=jnp.sum,
            row_sum=lambda x: x.sum(-1, keepdims=True),
            row_mean=lambda x: x.mean(-1, keepdims=True),
            row_max=lambda x: x.max(-1, keepdims=True),
            join_rows=lambda parts: jnp.concatenate(parts, -1),
        )

    def bind(self, workload: Workload, arrays: list[Array]) -> Call:
        import jax

        inputs = [jax.numpy.array(x, dtype=workload.dtype) for x in arrays]
        function = jax.jit(functools.partial(workload.function, self.ops))

        def call() -> Any:
            results = function(*inputs)
            (results[0] if isinstance(results, tuple) else results).block_until_ready()
            return results

        return call

    def to_numpy(self, x: Array) -> Array:
        import numpy as np

        return np.asarray(x).astype(np.float64)


ENGINES: dict[str, Callable[[], Any]] = {
    "kfuse": Kfuse,
    "eager": functools.partial(Torch, None),
    "inductor": functools.partial(Torch, "inductor"),
    "backend": functools.partial(Torch, "kfuse"),
    "xla": Xla,
}
