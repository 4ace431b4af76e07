"""What went into kernels, and what stayed with PyTorch."""

import threading
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Report:
    """Counts of the nodes in all compiled graphs. Views move no data, and are left out."""

    programs: int = 0
    lowered: Counter[str] = field(default_factory=Counter)
    left: Counter[tuple[str, str]] = field(default_factory=Counter)  # By op and reason.

    def __str__(self) -> str:
        lines = [f"{self.lowered.total()} ops in {self.programs} kfuse programs"]
        lines += [f"{count:6} {op}" for op, count in self.lowered.most_common()]
        lines += [f"{self.left.total()} ops left to PyTorch"]
        lines += [f"{count:6} {op}: {why}" for (op, why), count in self.left.most_common()]
        return "\n".join(lines)


_lock = threading.Lock()
_total = Report()


def add(graph: Report) -> None:
    with _lock:
        _total.programs += graph.programs
        _total.lowered += graph.lowered
        _total.left += graph.left


def report() -> Report:
    """What has been compiled since `reset_report`. Print it for a table."""
    with _lock:
        return Report(_total.programs, _total.lowered.copy(), _total.left.copy())


def reset_report() -> None:
    """Forgets what has been compiled so far."""
    with _lock:
        _total.programs = 0
        _total.lowered.clear()
        _total.left.clear()
