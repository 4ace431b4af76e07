"""The back end of torch.compile(model, backend="kfuse"), and export. It needs PyTorch."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext, detect_fake_mode
from torch.multiprocessing.reductions import StorageWeakRef

from kfuse.torch._aliases import AliasCheck
from kfuse.torch._caching import (
    FusedGraph,
    Precompiled,
    cached,
    is_precompiling,
    keep_with_package,
    own_entries,
)
from kfuse.torch._direct import call_directly
from kfuse.torch._export import export
from kfuse.torch._foreach import PER_TENSOR
from kfuse.torch._freezing import Recipe, freeze
from kfuse.torch._layouts import following_kernels
from kfuse.torch._partition import fuse
from kfuse.torch._random import KEYED
from kfuse.torch._report import Piece, Report, report, reset_report
from kfuse.torch._resampling import whole_upsampling
from kfuse.torch._streams import follow_streams, has_streams
from kfuse.torch._values import storages_of

__all__ = ["Piece", "Report", "backend", "export", "report", "reset_report"]


def _compile(
    module: fx.GraphModule, saved: set[StorageWeakRef], is_guarded: bool, recipes: list[Recipe]
) -> FusedGraph:
    fused, counts = fuse(module, saved, is_guarded)
    if has_streams(fused.graph):
        follow_streams(fused.graph)
    else:
        call_directly(fused.graph, is_guarded)
    fused.graph.set_codegen(fx.graph._BoxedCodeGen())
    fused.recompile()
    return FusedGraph(fused, recipes, counts)


class _Compilers:
    """For the graphs of one function."""

    def __init__(self, freezes: bool) -> None:
        self.freezes = freezes
        self.saved: set[StorageWeakRef] = set()

    def inference(self, module: fx.GraphModule, _examples: list[Any]) -> Any:
        weights = TracingContext.get().fw_metadata.static_input_indices
        return _compile(module, set(), True, freeze(module.graph, weights) if self.freezes else [])

    def forward(self, module: fx.GraphModule, _examples: list[Any]) -> Any:
        results = module.graph.output_node().all_input_nodes
        given = module.graph.find_nodes(op="placeholder")
        self.saved = set().union(*map(storages_of, results)).difference(*map(storages_of, given))
        return _compile(module, set(), is_guarded=True, recipes=[])

    def backward(self, module: fx.GraphModule, _examples: list[Any]) -> Any:
        return _compile(module, self.saved, is_guarded=False, recipes=[])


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
    compilers = _Compilers(others.pop("freeze", False))
    if others:
        warnings.warn(f"the kfuse back end ignores the options {list(others)}", stacklevel=1)
    # Other ops are traced whole, so that each result has the strides that it has in eager mode.
    compile_graphs = aot_autograd(
        fw_compiler=cached(compilers.forward),
        bw_compiler=cached(compilers.backward),
        inference_compiler=cached(compilers.inference),
        decompositions=PER_TENSOR | (KEYED if fuses_random else {}),
        keep_inference_input_mutations=True,
    )
    check = AliasCheck(module, examples)
    with (
        own_entries([bool(fuses_random), bool(compilers.freezes)], check),
        following_kernels(detect_fake_mode(examples)),
        whole_upsampling(examples),
    ):
        compiled: Callable[..., Any] = compile_graphs(module, examples)
    if is_precompiling():
        return Precompiled(compiled, check, module)
    keep_with_package(check, module)
    return check.around(compiled, module)
