"""Where the time went, and alerts when a kernel gets slower."""

import contextlib
from collections.abc import Callable, Iterator

from kfuse._core import (
    Alert,
    AlertType,
    DevicePeak,
    DeviceProfile,
    Engine,
    KernelProfile,
    KernelWindow,
    LaunchRecord,
    LiveMetrics,
    Monitor,
    MonitorOptions,
    Profiler,
    ProfileTotals,
    RecordKind,
    Severity,
    Throughput,
    Timer,
    Trend,
    _Label,
    default_max_records,
)
from kfuse._engine import default_engine, follow_all

__all__ = [
    "Alert",
    "AlertType",
    "DevicePeak",
    "DeviceProfile",
    "KernelProfile",
    "KernelWindow",
    "LaunchRecord",
    "LiveMetrics",
    "Monitor",
    "MonitorOptions",
    "ProfileTotals",
    "Profiler",
    "RecordKind",
    "Severity",
    "Throughput",
    "Timer",
    "Trend",
    "label",
    "monitor",
    "profile",
]


def profile(engine: Engine | None = None, *, max_records: int = default_max_records) -> Profiler:
    """A new Profiler of an engine, or else of the default one and of torch.compile's.

    It records inside `with`, or between `start` and `stop`. Ops are lazy: evaluate them there.
    """
    made = Profiler(engine or default_engine(), max_records)
    return made if engine else follow_all(made)


@contextlib.contextmanager
def label(name: str) -> Iterator[None]:
    """Inside `with`, or a function that it decorates, the ops that this thread records carry the
    name into profiles, whenever they run. One inside another gives "outer/inner".
    """
    entered = _Label(name)
    try:
        yield
    finally:
        entered.end()


def monitor(
    engine: Engine | None = None,
    *,
    on_alert: Callable[[Alert], object] | None = None,
    **options: float,
) -> Monitor:
    """A new Monitor of an engine, or else of the default one and of torch.compile's.

    It watches inside `with`, or between `start` and `stop` while a reference to it is kept. The
    options are the fields of MonitorOptions.
    """
    made = Monitor(engine or default_engine(), MonitorOptions(**options))
    made.on_alert(on_alert)
    return made if engine else follow_all(made)
