"""The one public exception type."""


class Error(RuntimeError):
    """A failure in kfuse. The engine and all pending work stay usable after one.

    `code` says what kind it is, such as "invalid_shape" or "device_unavailable".
    """

    __module__ = "kfuse"

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code


class DoesNotFitError(Error, OverflowError):
    """A number that a dtype cannot hold. Code that was written for NumPy catches it too."""
