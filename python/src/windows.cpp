// The ops that spread elements out, and those that put them back by index.

#include "python/src/bindings.hpp"

#include <array>

namespace kfuse::python {
namespace {

PadMode to_pad_mode(const std::string& name) {
  constexpr std::array names = {"constant", "edge", "reflect", "symmetric", "wrap"};
  const auto* found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<PadMode>(found - names.begin());
  throw Error(
      ErrorCode::invalid_argument,
      "pad: the mode is \"" + name + "\", and must be constant, edge, reflect, symmetric or wrap");
}

/// The widths are broadcast to a pair for each axis, as in NumPy.
Tensor padded(const TensorLike& object, const Anything& widths, const std::string& mode,
              const Anything& value) {
  Tensor x = to_tensor(object);
  const nb::object pairs =
      nb::module_::import_("numpy").attr("broadcast_to")(widths, nb::make_tuple(x.ndim(), 2));
  const nb::object sides = pairs.attr("T").attr("tolist")();
  const std::optional<Scalar> number = to_scalar(value);
  if (!number) throw nb::type_error("pad: constant_values must be one plain number");
  return pad(std::move(x), to_dims(sides[0]), to_dims(sides[1]), to_pad_mode(mode), *number);
}

Tensor rolled(const TensorLike& object, const AxesLike& shift,
              const std::optional<AxesLike>& axis) {
  Tensor x = to_tensor(object);
  const Dims shifts = to_dims(shift);
  const Dims axes = axis ? to_dims(*axis) : Dims{0};
  if (shifts.size() != 1 && shifts.size() != axes.size()) {
    throw Error(ErrorCode::invalid_argument,
                "roll: the shifts " + to_string(shifts) + " must be one, or one for each axis");
  }
  if (!axis) {
    const Shape shape = x.shape();
    return reshape(roll(reshape(std::move(x), {-1}), shifts[0], 0), shape);
  }
  for (std::size_t i = 0; i < axes.size(); ++i)
    x = roll(std::move(x), shifts[i % shifts.size()], axes[i]);
  return x;
}

void bind_scatters(nb::module_& m) {
  const auto bind = [&](const char* name, Tensor (*op)(Tensor, Tensor, Operand, std::int64_t),
                        std::int64_t usual_axis, const char* doc) {
    m.def(
        name,
        [op](const TensorLike& object, const TensorLike& indices, const OperandLike& values,
             std::int64_t axis) {
          Tensor x = to_tensor(object, {indices, values});
          const bool is_array = !nb::isinstance<Size>(values) && !to_scalar(values);
          Operand given =
              is_array ? to_tensor(values, x.dtype(), object) : to_operand(values, {object});
          return op(std::move(x), to_tensor(indices, {object, values}), std::move(given), axis);
        },
        "x"_a, "indices"_a, "values"_a, "axis"_a = usual_axis, doc);
  };
  bind("scatter", scatter, -1, "x with the values put where take_along_axis would pick, in order.");
  bind("scatter_add", scatter_add, -1,
       "x with the values added where take_along_axis would pick, in order.");
  bind("index_put", index_put, 0, "x with the values put where take would pick, in order.");
  bind("index_add", index_add, 0, "x with the values added where take would pick, in order.");
}

}  // namespace

void bind_windows_and_scatters(nb::module_& module) {
  module.def(
      "sliding_window",
      [](const TensorLike& x, std::int64_t size, std::int64_t axis, std::int64_t step) {
        return sliding_window(to_tensor(x), size, axis, step);
      },
      "x"_a, "size"_a, "axis"_a = -1, nb::kw_only(), "step"_a = 1,
      "A view with the runs of `size` elements along an axis as a new last axis. A pool reduces "
      "that.");
  module.def(
      "pad", padded, "x"_a, "pad_width"_a, "mode"_a = "constant", nb::kw_only(),
      "constant_values"_a = 0,
      "x with margins, as in NumPy. The mode is constant, edge, reflect, symmetric or wrap.");
  module.def("roll", rolled, "x"_a, "shift"_a, "axis"_a = nb::none(),
             "Moves the elements on, and brings those that leave round to the start. With no axis, "
             "as if flattened.");
  module.def(
      "repeat",
      [](const TensorLike& x, std::int64_t repeats, std::optional<std::int64_t> axis) {
        return repeat(axis ? to_tensor(x) : reshape(to_tensor(x), {-1}), repeats, axis.value_or(0));
      },
      "x"_a, "repeats"_a, "axis"_a = nb::none(),
      "Each element several times running. With no axis, flattened.");
  module.def(
      "tile",
      [](const TensorLike& x, const AxesLike& repetitions) {
        return tile(to_tensor(x), to_dims(repetitions));
      },
      "x"_a, "repetitions"_a, "The whole of x several times along each of the last axes.");
  bind_scatters(module);
}

}  // namespace kfuse::python
