"""Whole models at 128 tokens, with the time in matmul and attention told apart from the rest."""

import time
from typing import Any

import torch
import transformers

from .engines import require_vectorised_inductor

# The sizes of distilgpt2 and bert-base. Their speed does not depend on the weights.
MODELS = {
    "distilgpt2": lambda: transformers.GPT2Model(
        transformers.GPT2Config(n_layer=6, use_cache=False)
    ),
    "bert": lambda: transformers.BertModel(transformers.BertConfig()),
}
HEAVY_OPS = [
    *(op + overload for op in ("mm", "addmm", "bmm") for overload in ("", ".out")),
    "_scaled_dot_product_flash_attention_for_cpu",
]


class Model:
    def __init__(self, name: str, backend: str) -> None:
        if backend == "inductor":
            require_vectorised_inductor()
        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        model = MODELS[name]().eval()
        self.tokens = torch.randint(1000, 20000, (1, 128))
        expected = model(self.tokens)[0]
        self.run = (
            model if backend == "eager" else torch.compile(model, backend=backend, dynamic=False)
        )
        start = time.perf_counter()
        result = self.run(self.tokens)[0]
        self.first_seconds = time.perf_counter() - start
        self.error = float((result - expected).abs().max() / expected.abs().max())
        self.heavy_seconds = 0.0
        self.library = torch.library.Library("aten", "IMPL")
        for op in HEAVY_OPS:
            self.put_clock_on(op)

    def put_clock_on(self, op: str) -> None:
        """A profiler would slow every op, and so count most against the engine that has most."""
        kernel = torch.library.get_kernel(f"aten::{op}", "CPU")

        def timed(*arguments: Any, **named: Any) -> Any:
            so_far, start = self.heavy_seconds, time.perf_counter()
            result = kernel.call_boxed(*arguments, **named)
            self.heavy_seconds = so_far + time.perf_counter() - start
            return result

        self.library.impl(op, timed, "CPU", with_keyset=True)

    def time(self) -> dict[str, float]:
        self.run(self.tokens)
        self.heavy_seconds, start = 0, time.perf_counter()
        self.run(self.tokens)
        total = time.perf_counter() - start
        assert self.heavy_seconds > total / 2, "the clock missed the matmuls"
        return {"total": total, "rest": total - self.heavy_seconds}
