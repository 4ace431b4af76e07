"""Gradients, as in JAX. The function is called in the ordinary way, and its ops are followed."""

import contextlib
import functools
import importlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kfuse import _core
from kfuse._arrays import asarray
from kfuse._core import Tensor
from kfuse._error import Error
from kfuse._trees import is_array, replace
from kfuse._walk import Walk

Argnums = int | Sequence[int]
OPS_MODULES = {f"kfuse._{name}" for name in ("core", "sources", "arrays", "external", "program")}


def _is_numpys(item: Any) -> bool:
    return is_array(item) or isinstance(item, np.generic)


def _is_data(item: Any) -> bool:
    return isinstance(item, Tensor) or _is_numpys(item)


def _is_leaf(item: Any) -> bool:
    return item is not None and not isinstance(item, tuple | list | dict)


def _leaves(tree: Any, takes: Callable[[Any], bool] = _is_leaf) -> list[Any]:
    found: list[Any] = []
    replace(tree, lambda item: found.append(item) if takes(item) else None)
    return found


def _refill(tree: Any, leaves: Sequence[Any], takes: Callable[[Any], bool] = _is_leaf) -> Any:
    supply = iter(leaves)
    return replace(tree, lambda item: next(supply) if takes(item) else None)


def _outline(tree: Any) -> Any:
    return replace(tree, lambda item: ... if _is_leaf(item) else None)


def _in_order_of(like: Any, tree: Any) -> Any:
    """The same tree, with each dict's keys in another's order."""
    if isinstance(like, dict) and isinstance(tree, dict) and like.keys() == tree.keys():
        return {key: _in_order_of(like[key], tree[key]) for key in like}
    if isinstance(like, tuple | list) and isinstance(tree, tuple | list) and len(like) == len(tree):
        return getattr(like, "_make", type(like))(list(map(_in_order_of, like, tree)))
    return tree


def _computes_with_tensors(function: Callable[..., Any]) -> bool:
    """For a function that is given only numbers: whether it can reach tensors, or their ops."""
    if _core._is_capturing():
        return not _core._are_arrays_captured()
    walk = Walk(function)
    homes = {getattr(x, "__module__", None) for x in walk.seen.values() if callable(x)}
    return any(type(x) is Tensor for x, _ in walk.data) or not homes.isdisjoint(OPS_MODULES)


def _order_of(x: Any) -> list[int] | None:
    """That of an array's axes in memory, unless it is the usual one."""
    if not is_array(x) or x.flags.c_contiguous:
        return None
    order: list[int] = importlib.import_module("kfuse.array_api._convert").memory_order(x)
    return order


class _Values:
    """Takes one call's values to tensors and back. They are arrays if any that it is given is."""

    def __init__(
        self, name: str, function: Callable[..., Any], given: list[Any], beside: list[Any]
    ) -> None:
        self._name = name
        data = list(filter(_is_data, given)) or beside
        tensors = [x for x in data if isinstance(x, Tensor)]
        self._beside = tensors[0] if tensors else None
        self._are_arrays = not tensors and (bool(data) or not _computes_with_tensors(function))
        if self._are_arrays:
            importlib.import_module("kfuse.array_api")
        self._are_numpys = not any(map(_core._is_array, data))
        # A float must not widen the tensors that it meets.
        floats = {x.dtype.name for x in beside if isinstance(x, Tensor) and "float" in x.dtype.name}
        self._is_wide = not floats or "float64" in floats

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Tensor]]:
        """Inside it, even small ops of arrays are recorded. Add the results to the list."""
        results: list[Tensor] = []
        if not self._are_arrays or _core._are_arrays_captured():
            yield results
            return
        try:
            with _core._ArrayRecording() as recording:
                yield results
                recording.finish(results)
        except Error as error:
            if isinstance(error.__cause__, np.linalg.LinAlgError):
                raise error.__cause__ from None
            if "another engine" in str(error):
                error.add_note(
                    "The arguments are arrays. To meet tensors, pass kf.asarray of them."
                )
            raise

    def fillable(self, x: Any) -> Any:
        """Copies of one of kfuse's arrays can take values that have gradients. NumPy's cannot."""
        return _core._adopt(x) if self._are_arrays and type(x) is np.ndarray else x

    def to_tensor(self, x: Any, dtype: Any = None) -> Tensor:
        if isinstance(x, Tensor):
            return x
        if not _is_data(x) and not isinstance(x, int | float | complex):
            raise Error(
                f"{self._name}: it takes and gives kfuse's tensors, NumPy's arrays and numbers, "
                f"and lists, tuples and dicts of them, and met a {type(x).__qualname__} of "
                f"{type(x).__module__}"
            )
        if _is_data(x):
            dtype = None
        elif dtype is None and self._is_wide and not isinstance(x, int):
            dtype = np.result_type(x)
        if self._are_arrays:
            return _core._tensor_of(x if _is_data(x) else np.asarray(x, dtype and dtype.name))
        if self._beside is None:
            return asarray(x, dtype=dtype)
        return asarray(x, dtype=dtype, engine=self._beside.engine, device=self._beside.device)

    def from_tensor(self, x: Tensor, order: list[int] | None = None) -> Any:
        if not self._are_arrays:
            return x
        if order is None:
            made = _core._array_of(x)
        else:
            made = _core._array_of(_core.permute_dims(x, order)).transpose(np.argsort(order))
        stays = _core._are_arrays_captured() or not self._are_numpys or not is_array(made)
        return made if stays else np.asarray(made)


def _positions(name: str, argnums: Argnums, count: int) -> list[int]:
    given = list(map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums]))
    if not all(-count <= i < count for i in given):
        raise Error(f"{name}: argnums is {argnums}, and {count} arguments were given by position")
    if len({i % count for i in given}) < len(given):
        raise Error(f"{name}: argnums is {argnums}, which names an argument twice")
    return given


class _Differentiated:
    """One call of a function, with the arguments at `positions` followed."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        positions: Sequence[int],
        has_aux: bool,
    ) -> None:
        chosen = tuple(args[i] for i in positions)
        self._chosen = _outline(chosen)
        beside = _leaves((*args, kwargs), _is_data)
        values = self._values = _Values(name, function, _leaves(chosen), beside)
        returned: list[Any] = []

        def call(followed: list[Tensor]) -> list[Tensor]:
            given = list(map(values.fillable, args))
            own = list(map(values.from_tensor, followed, map(_order_of, _leaves(chosen))))
            for i, x in zip(positions, _refill(self._chosen, own), strict=True):
                given[i] = x
            result = function(*given, **{key: values.fillable(x) for key, x in kwargs.items()})
            if any(_core._is_array(x) and _core._was_written(x) for x in own):
                raise Error(
                    f"{name}: the function writes to an argument that is being differentiated. "
                    f"Write to a copy of it."
                )
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise Error(f"{name}: with has_aux, the function has to give a pair: (value, aux)")
            value, aux = result if has_aux else (result, None)
            if name != "vjp" and not _is_leaf(value):
                raise Error(
                    f"{name}: the function has to give one real number, and gives a "
                    f"{type(value).__name__}. To give more with it, use has_aux=True."
                )
            returned.extend((_outline(value), aux))
            return [values.to_tensor(x) for x in _leaves(value) + _leaves(aux, is_array)]

        with values.recording() as outputs:
            inputs = [values.to_tensor(x) for x in _leaves(chosen)]
            results, gradients, self._pull_back = _core._differentiate(inputs, call, name != "vjp")
            outputs.extend(results + gradients)
        self._outline, aux = returned
        count = len(_leaves(self._outline))
        self._dtypes = [x.dtype for x in results[:count]]
        made = [values.from_tensor(x) for x in results]
        self.value = _refill(self._outline, made)
        self.aux = _refill(aux, made[count:], is_array)
        self.gradients = self._gradients(gradients) if name != "vjp" else ()

    def _gradients(self, tensors: list[Tensor]) -> tuple[Any, ...]:
        made: tuple[Any, ...] = _refill(self._chosen, list(map(self._values.from_tensor, tensors)))
        return made

    def pull_back(self, cotangent: Any) -> tuple[Any, ...]:
        """The gradients of the arguments, given a cotangent that is like the result."""
        cotangent = _in_order_of(self._outline, cotangent)
        if _outline(cotangent) != self._outline:
            raise Error(
                f"vjp: the result is nested as {self._outline}, and the cotangent as "
                f"{_outline(cotangent)}".replace("Ellipsis", "x")
            )
        with self._values.recording() as gradients:
            given = list(map(self._values.to_tensor, _leaves(cotangent), self._dtypes))
            gradients.extend(self._pull_back(given))
        return self._gradients(gradients)


def _derive(name: str, function: Any, argnums: Argnums, has_aux: bool) -> Callable[..., Any]:
    if not callable(function):
        raise Error(f"{name}: it takes a function, and was given a {type(function).__name__}")

    @functools.wraps(function, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        positions = _positions(name, argnums, len(args))
        call = _Differentiated(name, function, args, kwargs, positions, has_aux)
        gradients = call.gradients if isinstance(argnums, Sequence) else call.gradients[0]
        if name == "grad":
            return (gradients, call.aux) if has_aux else gradients
        return ((call.value, call.aux) if has_aux else call.value), gradients

    return derivative


def grad(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Gives a function that takes the same arguments, and gives the gradient of this one's result.

    That result is one real number. `argnums` is the position of an argument, or a tuple of them for
    a tuple of gradients. Such an argument is a tensor, an array or a float, or lists, tuples and
    dicts of them, and its gradient is like it. With `has_aux` the function gives (value, aux), and
    the new one gives (gradient, aux).
    """
    return _derive("grad", function, argnums, has_aux)


def value_and_grad(
    function: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but the new function gives (this one's result, the gradient)."""
    return _derive("value_and_grad", function, argnums, has_aux)


def vjp(function: Callable[..., Any], *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Calls the function, and gives (its result, pull_back), and with `has_aux` its aux too.

    pull_back(cotangent) takes values that are like the result, and gives a tuple with each
    argument's gradient of the sum of the result times those. It may be called again.
    """
    call = _Differentiated("vjp", function, args, {}, range(len(args)), has_aux)
    return (call.value, call.pull_back, call.aux) if has_aux else (call.value, call.pull_back)


def stop_gradient(x: Any) -> Any:
    """The same values, through which no gradient passes. It takes lists, tuples and dicts too."""

    def stopped(item: Any) -> Any:
        if isinstance(item, Tensor):
            return _core._stop_gradient(item)
        if _core._is_array(item) and _core._are_arrays_captured():
            return _core._array_of(_core._stop_gradient(_core._tensor_of(item)))
        return None

    return replace(x, stopped)
