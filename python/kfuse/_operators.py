"""What happens when NumPy's or PyTorch's operators meet a tensor."""

import sys
from typing import Any

import numpy as np

from kfuse._arrays import settle
from kfuse._core import Tensor

# The ufuncs behind `array + tensor` and its kin, each with the tensor's method for that.
REFLECTED = {
    np.add: "radd",
    np.subtract: "rsub",
    np.multiply: "rmul",
    np.divide: "rtruediv",
    np.floor_divide: "rfloordiv",
    np.remainder: "rmod",
    np.power: "rpow",
    np.matmul: "rmatmul",
    np.bitwise_and: "rand",
    np.bitwise_or: "ror",
    np.bitwise_xor: "rxor",
    np.left_shift: "rlshift",
    np.right_shift: "rrshift",
    np.less: "gt",
    np.less_equal: "ge",
    np.greater: "lt",
    np.greater_equal: "le",
    np.equal: "eq",
    np.not_equal: "ne",
}


def apply_ufunc(
    x: Tensor, ufunc: Any, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """`array + tensor` is a tensor. NumPy does the rest, and `array += tensor` through `out`."""
    is_operator = method == "__call__" and ufunc in REFLECTED and not options
    if is_operator and isinstance(inputs[0], np.ndarray | np.generic):
        return getattr(x, f"__{REFLECTED[ufunc]}__")(inputs[0])
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(each, Tensor) for each in written):
        raise TypeError(f"{ufunc.__name__}: NumPy cannot write to a tensor. Use kfuse.eval_into.")

    def for_numpy(each: Any) -> Any:
        return each.numpy() if isinstance(each, Tensor) else each

    arrays = list(map(for_numpy, inputs))
    options = {name: for_numpy(each) for name, each in options.items()}
    for each in written:
        if isinstance(each, np.ndarray):
            settle(each)
    return getattr(ufunc, method)(*arrays, **options)


def apply_torch_function(
    function: Any, _types: Any, args: tuple[Any, ...] = (), options: dict[str, Any] | None = None
) -> Any:
    """Does `theirs += tensor` and its kin. Python hands the other operators to the tensor."""
    name = getattr(function, "__name__", "")
    is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    torch = sys.modules["torch"]
    if not is_in_place or not args or not isinstance(args[0], torch.Tensor):
        return NotImplemented
    operands = [torch.from_dlpack(x.copy()) if isinstance(x, Tensor) else x for x in args[1:]]
    settle(args[0].detach())
    return function(args[0], *operands, **(options or {}))
