"""The `with context:` blocks that the running thread or task is in."""

import sys
from contextvars import ContextVar, Token

from kfuse._core import Context, _Block
from kfuse._error import Error

Blocks = tuple[_Block, ...]

_blocks: ContextVar[Blocks] = ContextVar("kfuse blocks", default=())
_Block.follow(_blocks.get)
# With the id of the frame that entered, which is all that a generator takes to another thread.
_open: dict[_Block, tuple[Context, int, Token[Blocks]]] = {}


def enter(context: Context) -> None:
    block = _Block(context)
    outer = [each for each in _blocks.get() if not each.has_ended]
    _open[block] = context, id(sys._getframe(1)), _blocks.set((*outer, block))


def _find(context: Context, frame: int) -> _Block:
    """An ExitStack leaves from another frame than it entered from, so that is only preferred."""
    for wanted in (frame, None):
        for is_local in (True, False):
            for block in reversed(_blocks.get() if is_local else tuple(_open)):
                entry = _open.get(block)
                if entry and entry[0] is context and wanted in (entry[1], None):
                    return block
    raise Error("the context has not been entered")


def leave(context: Context) -> None:
    """Tasks that were started inside a block stay in it, as with any context variable."""
    block = _find(context, id(sys._getframe(1)))
    rest = tuple(each for each in _blocks.get() if each is not block)
    try:
        _blocks.reset(_open.pop(block)[2])
    except ValueError:  # It was entered in another thread or task, which must leave it too.
        block.end()
    _blocks.set(rest)
