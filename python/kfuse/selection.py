"""What `Engine.selection`, `calibrate`, `workloads` and `performance_database` take and give."""

from kfuse._core import (
    DeviceScore,
    PerformanceDatabase,
    PerformanceEntry,
    SelectionConfig,
    WorkloadProfile,
)

__all__ = [
    "DeviceScore",
    "PerformanceDatabase",
    "PerformanceEntry",
    "SelectionConfig",
    "WorkloadProfile",
]
