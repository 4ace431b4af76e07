"""What went into kernels, and what stayed with PyTorch."""

import re
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import fx


@dataclass(frozen=True)
class Piece:
    """One kfuse program. On a GPU, its time is only that of queueing its kernels."""

    ops: int
    source: str  # The file and line of its first op, or nothing if PyTorch did not keep them.
    calls: int
    seconds: float  # Of the latest call.


@dataclass
class Report:
    """Counts of the nodes in all compiled graphs. A view counts only if it ends a program."""

    programs: int = 0
    lowered: Counter[str] = field(default_factory=Counter)
    left: Counter[tuple[str, str]] = field(default_factory=Counter)  # By op and reason.
    pieces: list[Piece] = field(default_factory=list)  # Those that PyTorch still has.

    def __str__(self) -> str:
        lines = [f"{self.lowered.total()} ops in {self.programs} kfuse programs"]
        lines += [f"{count:6} {op}" for op, count in self.lowered.most_common()]
        lines += [f"{self.left.total()} ops left to PyTorch"]
        lines += [f"{count:6} {op}: {why}" for (op, why), count in self.left.most_common()]
        lines += ["The latest call of each program, slowest first"]
        for piece in sorted(self.pieces, key=lambda piece: -piece.seconds):
            lines += [f"{piece.seconds * 1e6:9.1f} µs, {piece.ops} ops, {piece.source}"]
        return "\n".join(lines)


_lock = threading.Lock()
_total = Report()
_pieces: weakref.WeakKeyDictionary[Callable[..., Any], tuple[int, str, Any]]
_pieces = weakref.WeakKeyDictionary()


def source_of(nodes: Iterable[fx.Node]) -> str:
    """The innermost frame that is not PyTorch's own, if there is one."""
    for node in nodes:
        frames = re.findall(r'File "(.+)", line (\d+)', node.meta.get("stack_trace") or "")
        own = [each for each in frames if Path(torch.__file__).parent not in Path(each[0]).parents]
        if frames:
            return ":".join((own or frames)[-1])
    return ""


def add_piece(runner: Callable[..., Any], ops: int, source: str, call: Any) -> None:
    with _lock:
        _pieces[runner] = ops, source, call


def add(graph: Report) -> None:
    with _lock:
        _total.programs += graph.programs
        _total.lowered += graph.lowered
        _total.left += graph.left


def report() -> Report:
    """What has been compiled since `reset_report`. Print it for a table."""
    with _lock:
        pieces = [
            Piece(ops, source, call.calls, call.latest_seconds)
            for ops, source, call in _pieces.values()
        ]
        return Report(_total.programs, _total.lowered.copy(), _total.left.copy(), pieces)


def reset_report() -> None:
    """Forgets what has been compiled so far."""
    with _lock:
        _total.programs = 0
        _total.lowered.clear()
        _total.left.clear()
        _pieces.clear()
