"""Lets PyTorch's caches and its precompilation keep what the back end has made.

This is the one file that knows their interfaces, which PyTorch does not publish.
"""

import contextlib
import functools
import hashlib
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._dynamo.aot_compile_types import (
    BundledAOTAutogradSerializableCallable,
    SerializableCallable,
)
from torch._dynamo.precompile_context import BackendCacheArtifact, PrecompileContext
from torch._functorch._aot_autograd import autograd_cache
from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler
from torch._inductor.codecache import FxGraphCache
from torch._inductor.output_code import OutputCode
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

import kfuse as kf
from kfuse.torch import _report
from kfuse.torch._aliases import AliasCheck
from kfuse.torch._freezing import Recipe, with_frozen_weights
from kfuse.torch._products import has_own_instructions
from kfuse.torch._remade import dumps
from kfuse.torch._values import tensors_of


class FusedGraph(OutputCode):  # type: ignore[misc]
    """It empties its list of arguments, so that each is freed after its last use."""

    def __init__(self, module: Any, recipes: list[Recipe], report: _report.Report) -> None:
        super().__init__()
        self._boxed_call = True
        self.stored = b""
        self.start(module, recipes, report)

    def start(self, module: Any, recipes: list[Recipe], report: _report.Report) -> None:
        self.parts = module, recipes, report
        self.run = with_frozen_weights(recipes, module.forward)
        _report.add(report)

    def __call__(self, inputs: list[Any]) -> Any:
        return self.run(inputs)

    def prepare_for_serialization(self) -> None:
        """PyTorch calls it on a copy."""
        if not self.stored:
            self.stored = dumps(self.parts)
        self.__dict__.pop("parts", None)
        self.__dict__.pop("run", None)

    def post_compile(self, *_for_inductor: Any) -> None:
        self.start(*pickle.loads(self.stored))

    def set_triton_bundle(self, _bundle: Any) -> None:
        """It has no kernels of Triton's."""


def cached(compiler: Callable[[fx.GraphModule, list[Any]], FusedGraph]) -> Any:
    return SerializableAOTDispatchCompiler(FusedGraph, compiler)


@functools.cache
def _identity() -> str:
    """Of all that decides what a graph becomes, and that PyTorch's key lacks."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    narrow = [has_own_instructions(dtype) for dtype in (kf.bfloat16, kf.float16)]
    capability = torch.backends.cpu.get_cpu_capability()
    return f"kfuse {kf.__version__} {digest.hexdigest()} {capability} {narrow}"


def _check_is_all_pytorchs(module: fx.GraphModule, examples: list[Any]) -> None:
    """Other code could change, and a key would not show it."""
    graphs = [each.graph for each in module.modules() if isinstance(each, fx.GraphModule)]
    for node in (node for graph in graphs for node in graph.nodes if node.op == "call_function"):
        name = getattr(node.target, "_qualified_op_name", getattr(node.target, "_name", ""))
        if "triton" in name or ("::" in name and not name.startswith(("aten::", "prims::"))):
            raise autograd_cache.BypassAOTAutogradCache(f"it calls {name}")
    for x in examples:
        is_subclass = is_traceable_wrapper_subclass(x)
        if is_subclass or not isinstance(x, torch.Tensor | torch.SymInt | torch.SymFloat | int):
            raise autograd_cache.BypassAOTAutogradCache(f"it takes a {type(x).__name__}")


class _QuickDetails(autograd_cache.AOTAutogradCacheDetails):  # type: ignore[misc]
    """PyTorch's own would load Inductor for its settings, and hash all the files of PyTorch
    and Triton. That takes longer than tracing and fusing a small model."""

    def get_triton_source_codes_from_gm(self, _module: fx.GraphModule) -> None:
        return None

    def _init_fx_graph_hash_details(self, module: Any, examples: Any, _config: Any) -> None:
        _check_is_all_pytorchs(module, examples)
        FxGraphCache._check_can_cache(module)
        self.gm, self.example_inputs = module, examples
        self.pytorch = torch.__version__, torch.version.git_version
        cuda, gpus = torch.backends.cuda, {x.device for x in tensors_of(examples) if x.is_cuda}
        self.settings = (
            torch.compiler.config.cache_key_tag,
            torch.get_default_dtype(),
            (torch.backends.mkldnn.enabled, torch.backends.cudnn.enabled),
            (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled()),
            (cuda.math_sdp_enabled(), cuda.cudnn_sdp_enabled()),
            sorted(map(torch.cuda.get_device_name, gpus)),
        )


@contextlib.contextmanager
def own_entries(options: Any, check: AliasCheck) -> Iterator[None]:
    """Within it, what PyTorch caches is the fused graphs, apart from any other back end's.

    A backward graph is fused at once, since its entry would otherwise be made outside. A graph for
    written arguments that overlap depends on where each lies, which PyTorch's key leaves out.
    """
    usual = autograd_cache.AOTAutogradCacheDetails
    tag = f"{torch.compiler.config.cache_key_tag} {_identity()} {options} {check.expected}"
    is_kept = torch._functorch.config.enable_autograd_cache and not check.expected
    with (
        torch.compiler.config.patch(cache_key_tag=tag),
        torch._functorch.config.patch(
            enable_autograd_cache=is_kept,
            bundled_autograd_cache=True,
            force_non_lazy_backward_lowering=True,
        ),
    ):
        autograd_cache.AOTAutogradCacheDetails = _QuickDetails
        try:
            yield
        finally:
            autograd_cache.AOTAutogradCacheDetails = usual


class _CheckedArtifact(BackendCacheArtifact):  # type: ignore[misc]
    def after_deserialization(self) -> Callable[..., Any]:
        artifact, check = self.content
        checked: Callable[..., Any] = check.around(artifact.after_deserialization(), None)
        return checked


def keep_with_package(check: AliasCheck, module: fx.GraphModule) -> None:
    """A process that loads Dynamo's package never calls the back end, and needs the check too."""
    key = getattr(module, "_backend_id", None)
    if artifact := key and PrecompileContext.serialize_artifact_by_key(key):
        PrecompileContext.record_artifact(_CheckedArtifact(key, (artifact, check)))


def is_precompiling() -> bool:
    return bool(getattr(torch._functorch.config, "force_autograd_cache", False))


class Precompiled(SerializableCallable):  # type: ignore[misc]
    """What `aot_compile` saves. Once it is loaded, there is no graph to run in eager mode."""

    def __init__(self, compiled: Any, check: AliasCheck, module: Any = None) -> None:
        self.compiled, self.check = compiled, check
        self.run = check.around(compiled, module)

    def __call__(self, *arguments: Any) -> Any:
        return self.run(*arguments)

    @classmethod
    def serialize_compile_artifacts(cls, function: "Precompiled") -> bytes:
        bundled = BundledAOTAutogradSerializableCallable
        graphs = bundled.serialize_compile_artifacts(bundled(function.compiled))
        return pickle.dumps((kf.__version__, graphs, function.check))

    @classmethod
    def deserialize_compile_artifacts(cls, data: bytes) -> "Precompiled":
        version, graphs, check = pickle.loads(data)
        if version != kf.__version__:
            raise kf.Error(f"it was precompiled with kfuse {version}. Compile it again.")
        bundled = BundledAOTAutogradSerializableCallable.deserialize_compile_artifacts(graphs)
        return cls(bundled.compiled_fn, check)
