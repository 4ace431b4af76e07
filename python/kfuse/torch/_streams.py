"""Runs each op on the CUDA stream that the function chose, which PyTorch notes only in its meta."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from kfuse.torch._remade import remade


def stream_of(node: fx.Node) -> int | None:
    """Dynamo's number for it. None stands for the stream that is current at the call."""
    number: int | None = (node.meta.get("custom") or {}).get("stream")
    return number


def has_streams(graph: fx.Graph) -> bool:
    return any(stream_of(node) is not None or orders_streams(node) for node in graph.nodes)


def orders_streams(node: fx.Node) -> bool:
    """Whether it records or waits for an event, so that no op may pass it."""
    is_wrapped = getattr(node.target, "__name__", None) == "control_deps"
    return is_wrapped or getattr(node.target, "namespace", None) == "streams"


def _find(number: int) -> Any:
    from torch._dynamo.graph_bytecode_inputs import get_external_object_by_index

    return get_external_object_by_index(number)


@remade
def on_stream(number: int, function: Callable[..., Any]) -> Callable[..., Any]:
    def run_on_stream(*args: Any, **kwargs: Any) -> Any:
        with _find(number):
            return function(*args, **kwargs)

    return run_on_stream


def follow_streams(graph: fx.Graph) -> None:
    """For a graph that nothing else will rewrite."""
    for node in graph.nodes:
        number = stream_of(node)
        is_op = isinstance(node.target, torch._ops.OperatorBase) or node.meta.get("kfuse_program")
        if number is not None and is_op:
            node.target = on_stream(number, node.target)
