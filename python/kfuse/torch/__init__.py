"""The back end of torch.compile(model, backend="kfuse"). Importing this needs PyTorch."""

from collections.abc import Callable
from typing import Any

from functorch.compile import make_boxed_func
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import detect_fake_mode

from kfuse._error import Error
from kfuse.torch._direct import call_directly
from kfuse.torch._layouts import following_kernels
from kfuse.torch._partition import fuse
from kfuse.torch._report import Report, report, reset_report

__all__ = ["Report", "backend", "report", "reset_report"]


def _compile(module: fx.GraphModule, _examples: list[Any]) -> Any:
    fused = fuse(module)
    call_directly(fused.graph)
    fused.recompile()
    return make_boxed_func(fused.forward)


def backend(module: fx.GraphModule, examples: list[Any], **options: Any) -> Callable[..., Any]:
    """Fuses the forward and backward graphs' ATen ops, and leaves the rest to PyTorch."""
    if options:
        raise Error(f"the kfuse back end takes no {' or '.join(options)}. Use kfuse.configure.")
    # There are no decompositions, so each op's result has the strides that it has in eager mode.
    with following_kernels(detect_fake_mode(examples)):
        compiled: Callable[..., Any] = aot_autograd(fw_compiler=_compile)(module, examples)
    return compiled
