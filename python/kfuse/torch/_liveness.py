"""How much memory a graph's intermediates take when its ops run in order, as in eager mode."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Container

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from kfuse.torch._rules import UnsupportedError
from kfuse.torch._values import hint, storages_of

ALLOWED_GROWTH = 1.25
ALLOWED_BYTES = 1 << 20  # Less is not worth a second program, unless sizes can grow.


class Liveness:
    """A group runs its ops late, and so keeps their operands after eager mode has freed them."""

    def __init__(self, graph: fx.Graph, saved: Container[StorageWeakRef]) -> None:
        self._makers: dict[StorageWeakRef, fx.Node] = {}
        self._sizes: dict[StorageWeakRef, int] = {}
        last_users: dict[StorageWeakRef, fx.Node] = {}
        is_static = True
        for node in graph.nodes:
            around = (node, *node.all_input_nodes)
            for key, storage in (pair for each in around for pair in storages_of(each).items()):
                last_users[key] = node
                if self._makers.setdefault(key, node).op.startswith("call_") or key in saved:
                    is_static &= isinstance(storage.nbytes(), int)
                    with contextlib.suppress(UnsupportedError):
                        self._sizes[key] = hint(storage.nbytes())

        made: Counter[fx.Node] = Counter()
        self._freed: defaultdict[fx.Node, list[StorageWeakRef]] = defaultdict(list)
        for key, size in self._sizes.items():
            made[self._makers[key]] += size
            self._freed[last_users[key]].append(key)
        self._live_during: dict[fx.Node, int] = {}
        live = 0
        for node in graph.nodes:
            self._live_during[node] = live + made[node]
            live += made[node] - sum(self._sizes[key] for key in self._freed[node])
        peak = max(self._live_during.values())
        # A backward pass has the peak of a training step.
        growth = 1 if saved else ALLOWED_GROWTH
        self._limit = max(growth * peak, peak + ALLOWED_BYTES * is_static)
        self._kept: set[StorageWeakRef] = set()  # The group's operands.
        self._overdue_bytes = 0

    def _freed_bytes(self, node: fx.Node, group: Container[fx.Node]) -> int:
        """Of those that it is the last to use, and that are likely to be fused away."""
        makers = ((self._makers[key], self._sizes[key]) for key in self._freed[node])
        return sum(
            size
            for maker, size in makers
            if maker in group and torch.Tag.pointwise in getattr(maker.target, "tags", ())
        )

    def has_room(self, node: fx.Node, group: Container[fx.Node], joins: bool) -> bool:
        """Whether the group can stay open while the node joins it, or goes before it."""
        never_stored = self._freed_bytes(node, group) if joins else 0
        live = self._live_during[node] - never_stored
        return not self._overdue_bytes or live + self._overdue_bytes <= self._limit

    def add(self, node: fx.Node, group: Container[fx.Node]) -> None:
        """Call it once the node has joined the group, or gone before it."""
        if node in group:
            operands = (key for each in node.all_input_nodes for key in storages_of(each))
            self._kept.update(key for key in operands if self._makers[key] not in group)
        self._overdue_bytes += sum(self._sizes[k] for k in self._freed[node] if k in self._kept)

    def close_group(self) -> None:
        self._kept.clear()
        self._overdue_bytes = 0
