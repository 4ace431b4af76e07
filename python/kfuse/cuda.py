"""The CUDA back end's devices and kernels, and occupancy for any kernel."""

from kfuse import _core
from kfuse._core import (
    CompiledKernel,
    DeviceProperties,
    Factor,
    KernelResources,
    LaunchConfig,
    LaunchHeuristics,
    LaunchOptimizer,
    LaunchRequest,
    Limit,
    Measurement,
    Occupancy,
    OccupancyAnalyzer,
    Tensor,
    devices,
    occupancy,
    tensors_in,
)

__all__ = [
    "CompiledKernel",
    "DeviceProperties",
    "Factor",
    "KernelResources",
    "LaunchConfig",
    "LaunchHeuristics",
    "LaunchOptimizer",
    "LaunchRequest",
    "Limit",
    "Measurement",
    "Occupancy",
    "OccupancyAnalyzer",
    "compile",
    "devices",
    "explain",
    "measure",
    "occupancy",
]


def _properties(arch: str | DeviceProperties) -> DeviceProperties:
    return DeviceProperties.of(arch) if isinstance(arch, str) else arch


def compile(*tensors: Tensor, arch: str | DeviceProperties) -> list[CompiledKernel]:
    """The kernels that evaluating the tensors would launch on "sm_90", say. It needs no GPU."""
    return _core._compile(tensors_in("compile", tensors), _properties(arch))


def explain(*tensors: Tensor, arch: str | DeviceProperties) -> str:
    """The plan for an architecture, with each kernel's resources and launch. It needs no GPU."""
    return _core._explain(tensors_in("explain", tensors), _properties(arch))


def measure(*tensors: Tensor) -> list[CompiledKernel]:
    """Evaluates tensors that are on a GPU, and gives the kernels with `measured` filled in."""
    return _core._measure(tensors_in("measure", tensors))
