"""The back end of torch.compile(model, backend="kfuse"). Importing this needs PyTorch."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from functorch.compile import make_boxed_func
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import detect_fake_mode

from kfuse.torch._direct import call_directly
from kfuse.torch._foreach import PER_TENSOR
from kfuse.torch._freezing import with_frozen_weights
from kfuse.torch._layouts import following_kernels
from kfuse.torch._partition import fuse
from kfuse.torch._random import KEYED
from kfuse.torch._report import Piece, Report, report, reset_report
from kfuse.torch._resampling import whole_upsampling

__all__ = ["Piece", "Report", "backend", "report", "reset_report"]


def _compile(module: fx.GraphModule, _examples: list[Any]) -> Any:
    fused = fuse(module)
    call_directly(fused.graph)
    fused.recompile()
    return make_boxed_func(fused.forward)


def _compile_frozen(module: fx.GraphModule, examples: list[Any]) -> Any:
    return with_frozen_weights(module.graph, _compile(module, examples))


def backend(
    module: fx.GraphModule,
    examples: list[Any],
    *,
    options: Mapping[str, Any] | None = None,
    **_mode_and_name: Any,
) -> Callable[..., Any]:
    """Fuses the forward and backward graphs' ATen ops, and leaves the rest to PyTorch.

    Every mode is alike. The option "fuse_random" gives up eager mode's random numbers, and "freeze"
    promises that the parameters will not change.
    """
    others = dict(options or {})
    fuses_random = others.pop("fuse_random", False)
    freezes = others.pop("freeze", False)
    if others:
        warnings.warn(f"the kfuse back end ignores the options {list(others)}", stacklevel=1)
    # Other ops are traced whole, so that each result has the strides that it has in eager mode.
    compile_graphs = aot_autograd(
        fw_compiler=_compile,
        inference_compiler=_compile_frozen if freezes else _compile,
        decompositions=PER_TENSOR | (KEYED if fuses_random else {}),
        keep_inference_input_mutations=True,
    )
    with following_kernels(detect_fake_mode(examples)), whole_upsampling(examples):
        compiled: Callable[..., Any] = compile_graphs(module, examples)
    return compiled
