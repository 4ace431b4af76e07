"""The one public exception type."""

from contextvars import ContextVar

from numpy.exceptions import AxisError

raised: ContextVar[list[str] | None] = ContextVar("raised", default=None)
"""Collects the errors that only a capture has, since the captured function may catch them."""


class Error(RuntimeError):
    """A failure in kfuse. The engine and all pending work stay usable after one.

    `code` says what kind it is, such as "invalid_shape" or "device_unavailable".
    """

    __module__ = "kfuse"

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code
        messages = raised.get()
        if messages is not None and (message.startswith("compile:") or "have no values" in message):
            messages.append(message)


class DoesNotFitError(Error, OverflowError):
    """A number that a dtype cannot hold. Code that was written for NumPy catches it too."""


class BadValueError(Error, ValueError):
    pass


class BadAxisError(Error, AxisError):
    def __init__(self, message: str, code: str = "invalid_axis") -> None:
        Error.__init__(self, message, code)
        AxisError.__init__(self, message)


class DTypeError(Error, TypeError):
    pass


class BadIndexError(Error, IndexError):
    pass


class OutOfMemoryError(Error, MemoryError):
    pass


LIKE_NUMPYS: dict[str, type[Error]] = {
    "invalid_argument": BadValueError,
    "invalid_shape": BadValueError,
    "invalid_axis": BadAxisError,
    "invalid_dtype": DTypeError,
    "index_out_of_range": BadIndexError,
    "out_of_memory": OutOfMemoryError,
}


def like_numpys(message: str, code: str) -> Error:
    """An error that code which was written for NumPy catches too."""
    return LIKE_NUMPYS.get(code, Error)(message, code)
