// The ops, with the array API standard's names and signatures.

#include "python/src/bindings.hpp"

#include <kfuse/detail/op_lists.hpp>

#include <set>

namespace kfuse::python {
namespace {

KeepDims keep(bool yes) { return yes ? KeepDims::yes : KeepDims::no; }

nb::handle or_none(const auto& given) { return given ? nb::handle(*given) : nb::handle(Py_None); }

std::optional<Tensor> maybe_tensor(const std::optional<TensorLike>& object, Beside beside) {
  return object ? std::optional(to_tensor(*object, beside)) : std::nullopt;
}

/// Python's floats are read whole. Integers are not given `dtype` early, since a cast may wrap.
Tensor cast_to(nb::handle x, DType dtype) {
  if (nb::isinstance<Tensor>(x)) return astype(*nb::inst_ptr<Tensor>(x), dtype);
  return astype(to_tensor(x, {nb::cast(DType::float64)}), dtype);
}

/// To PyTorch and SciPy a lone number is a row of one.
Tensor along_axis(Tensor (*op)(Tensor, std::int64_t), Tensor x, std::int64_t axis) {
  if (x.ndim() > 0 || (axis != 0 && axis != -1)) return op(std::move(x), axis);
  return squeeze(op(expand_dims(std::move(x)), 0), 0);
}

/// The axes are positions in the result.
Tensor with_new_axes(Tensor x, const Dims& axes) {
  if (axes.size() == 1) return expand_dims(std::move(x), axes[0]);
  const auto rank = static_cast<std::int64_t>(x.ndim() + axes.size());
  std::set<std::int64_t> positions;
  for (const std::int64_t axis : axes) {
    if (axis < -rank || axis >= rank || !positions.insert(axis < 0 ? axis + rank : axis).second) {
      throw Error(ErrorCode::invalid_axis, "expand_dims: " + to_string(axes) +
                                               " are not distinct axes of a result with " +
                                               std::to_string(rank));
    }
  }
  for (const std::int64_t position : positions) x = expand_dims(std::move(x), position);
  return x;
}

void bind_elementwise(nb::module_& m) {
  const auto unary = [&](const char* name, Tensor (*op)(Tensor), const char* doc) {
    m.def(name, [op](const TensorLike& x) { return op(to_tensor(x)); }, "x"_a, doc);
  };
  const auto binary = [&](const char* name, Tensor (*op)(Operand, Operand), const char* doc) {
    m.def(
        name,
        [op](const OperandLike& a, const OperandLike& b) {
          return op(to_operand(a, {b}), to_operand(b, {a}));
        },
        "x1"_a, "x2"_a, doc);
  };
#define KFUSE_UNARY(name, rule, cost, doc, ...) unary(#name, name, doc);
#define KFUSE_BINARY(name, rule, cost, doc, ...) binary(#name, name, doc);
  KFUSE_UNARY_OPS(KFUSE_UNARY)
  KFUSE_BINARY_OPS(KFUSE_BINARY)
  m.def(
      "round",
      [](const TensorLike& x, std::int64_t decimals) {
        return nb::cast<Tensor>(nb::cast(to_tensor(x)).attr("__round__")(decimals));
      },
      "x"_a, "decimals"_a,
      "Rounds to some decimal places, or if negative to tens, hundreds and so on.");
  m.def(
      "clip",
      [](const TensorLike& x, const std::optional<OperandLike>& low,
         const std::optional<OperandLike>& high) {
        const Beside all = {x, or_none(low), or_none(high)};
        const auto bound = [&](const auto& given) {
          return given ? std::optional(to_operand(*given, all)) : std::nullopt;
        };
        return clip(to_tensor(x, all), bound(low), bound(high));
      },
      "x"_a, "min"_a = nb::none(), "max"_a = nb::none(), "x, held between the bounds. NaN stays.");
  m.def(
      "where",
      [](const TensorLike& condition, const OperandLike& a, const OperandLike& b) {
        const Beside beside = {condition, a, b};
        return where(to_tensor(condition, beside), to_operand(a, beside), to_operand(b, beside));
      },
      "condition"_a, "x1"_a, "x2"_a, "x1 where the condition holds, and x2 elsewhere.");
  m.def(
      "astype",
      [](const TensorLike& x, const DTypeLike& dtype, bool /*copy*/,
         const std::optional<DeviceLike>& device) {
        const Tensor result = cast_to(x, to_dtype(dtype));
        const Device wanted = device ? to_device(*device) : result.device();
        return wanted == result.device() ? result : unlocked(&Tensor::to_device, result, wanted);
      },
      "x"_a, "dtype"_a, nb::kw_only(), "copy"_a = true, "device"_a = nb::none(),
      "Converts. Float to integer saturates, and NaN gives 0. Tensors are values, so `copy` "
      "changes nothing.");
  m.def(
      "gelu",
      [](const TensorLike& x, const std::string& approximate) {
        if (approximate != "none" && approximate != "tanh")
          throw Error(ErrorCode::invalid_argument, "gelu: approximate is \"" + approximate +
                                                       R"(", and must be "none" or "tanh")");
        return gelu(to_tensor(x), approximate == "tanh" ? Approximate::tanh : Approximate::none);
      },
      "x"_a, "approximate"_a = "none",
      R"(x times the normal distribution function, or its "tanh" approximation.)");
}

void bind_reductions(nb::module_& m) {
  using MaybeAxes = const std::optional<AxesLike>&;
  const auto axes = [](MaybeAxes given) { return given ? to_axes(*given) : Axes::all(); };
  const auto reduction = [&](const char* name, Tensor (*op)(Tensor, const Axes&, KeepDims),
                             const char* doc) {
    if (op != sum && op != prod) {
      m.def(
          name,
          [=](const TensorLike& x, MaybeAxes axis, bool kept) {
            return op(to_tensor(x), axes(axis), keep(kept));
          },
          "x"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false, doc);
      return;
    }
    m.def(
        name,
        [=](const TensorLike& x, MaybeAxes axis, const std::optional<DTypeLike>& dtype, bool kept) {
          if (!dtype) return op(to_tensor(x), axes(axis), keep(kept));
          const DType wanted = to_dtype(*dtype);
          return astype(op(cast_to(x, wanted), axes(axis), keep(kept)), wanted);
        },
        "x"_a, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), "keepdims"_a = false,
        doc);
  };
#define KFUSE_REDUCTION(name, doc) reduction(#name, name, doc);
  KFUSE_REDUCTION_OPS(KFUSE_REDUCTION)
  m.def(
      "var",
      [=](const TensorLike& x, MaybeAxes axis, double correction, bool kept) {
        return var(to_tensor(x), axes(axis), keep(kept), correction);
      },
      "x"_a, "axis"_a = nb::none(), nb::kw_only(), "correction"_a = 0.0, "keepdims"_a = false,
      "The variance, divided by the count less `correction`.");
  for (const auto& [name, op] : {std::pair("argmax", &argmax), std::pair("argmin", &argmin)}) {
    m.def(
        name,
        [function = op](const TensorLike& x, std::optional<std::int64_t> axis, bool kept) {
          return function(to_tensor(x), axis, keep(kept));
        },
        "x"_a, "axis"_a = nb::none(), nb::kw_only(), "keepdims"_a = false,
        "The first position of the extreme value, or of a NaN. With no axis, in the flattened "
        "tensor.");
  }
  m.def(
      "softmax",
      [](const TensorLike& x, std::int64_t axis) {
        return along_axis(softmax, to_tensor(x), axis);
      },
      "x"_a, "axis"_a = -1, "exp(x), scaled to add up to 1 along an axis.");
  m.def(
      "log_softmax",
      [](const TensorLike& x, std::int64_t axis) {
        return along_axis(log_softmax, to_tensor(x), axis);
      },
      "x"_a, "axis"_a = -1, "The logarithm of the softmax, without underflow.");
  using MaybeTensor = const std::optional<TensorLike>&;
  m.def(
      "layer_norm",
      [](const TensorLike& x, MaybeTensor weight, MaybeTensor bias, double eps) {
        const Beside all = {x, or_none(weight), or_none(bias)};
        return layer_norm(to_tensor(x, all), maybe_tensor(weight, all), maybe_tensor(bias, all),
                          eps);
      },
      "x"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "eps"_a = 1e-5,
      "Centres the last axis, and scales it to a variance of 1.");
  m.def(
      "rms_norm",
      [](const TensorLike& x, MaybeTensor weight, double eps) {
        return rms_norm(to_tensor(x, {or_none(weight)}), maybe_tensor(weight, {x}), eps);
      },
      "x"_a, "weight"_a = nb::none(), "eps"_a = 1e-6,
      "Scales the last axis to a mean square of 1.");
}

void bind_scans(nb::module_& m) {
  const auto scan = [&](const char* name, Tensor (*op)(Tensor, std::int64_t, ScanDirection),
                        const char* doc) {
    m.def(
        name,
        [=](const TensorLike& object, const Anything& axis, const DTypeLike& dtype, bool reverse) {
          Tensor x = dtype.is_none() ? to_tensor(object) : cast_to(object, to_dtype(dtype));
          if (axis.is_none() && x.ndim() > 1) {
            throw Error(ErrorCode::invalid_axis,
                        std::string(name) + ": shape " + to_string(x.shape()) + " needs an axis");
          }
          if (x.ndim() == 0) x = expand_dims(std::move(x));
          x = op(std::move(x), axis.is_none() ? 0 : to_size(axis).example(),
                 reverse ? ScanDirection::backward : ScanDirection::forward);
          return dtype.is_none() ? x : astype(std::move(x), to_dtype(dtype));
        },
        "x"_a, "axis"_a = nb::none(), nb::kw_only(), "dtype"_a = nb::none(), "reverse"_a = false,
        doc);
  };
  scan("cumulative_sum", cumulative_sum,
       "Each element plus those before it, or with `reverse` those after it.");
  scan("cumulative_prod", cumulative_prod,
       "Each element times those before it, or with `reverse` those after it.");
}

void bind_random(nb::module_& m) {
  const auto draw = [&](const char* name, Tensor (*op)(const Tensor&, const Shape&, DType),
                        const char* doc) {
    m.def(
        name,
        [op](const TensorLike& key, const ShapeLike& shape, const std::optional<DTypeLike>& dtype) {
          return op(to_tensor(key), to_shape(shape), dtype ? to_dtype(*dtype) : DType::float32);
        },
        "key"_a, "shape"_a, nb::kw_only(), "dtype"_a = nb::none(), doc);
  };
  draw("random_uniform", random_uniform,
       "Numbers from 0 up to 1, which follow from the key: two int64s, a seed and a counter.");
  draw("random_normal", random_normal,
       "Standard normal numbers, with a key as for random_uniform.");
}

Tensor update(const TensorLike& object, const Anything& key, const OperandLike& value) {
  Tensor x = to_tensor(object, {value});
  const Index index = to_index(x, key);
  if (!index.added.empty()) throw nb::index_error("slice_update: the index cannot have None in it");
  const bool is_array = !nb::isinstance<Size>(value) && !to_scalar(value);
  if (!is_array) return slice_update(std::move(x), index.slices, to_operand(value, {object}));
  // The window keeps the axes that integers pick from, so the value gets them too.
  Tensor part = to_tensor(value, x.dtype(), object);
  for (const std::int64_t axis : index.dropped | std::views::reverse) {
    const std::int64_t after = static_cast<std::int64_t>(x.ndim()) - 1 - axis;
    if (after < static_cast<std::int64_t>(part.ndim()))
      part = expand_dims(std::move(part), -1 - after);
  }
  return slice_update(std::move(x), index.slices, std::move(part));
}

std::vector<Tensor> to_parts(const std::vector<TensorLike>& arrays) {
  std::vector<Tensor> parts;
  nb::object convert;
  for (const TensorLike& part : arrays) {
    const bool is_tensor = nb::isinstance<Tensor>(part);
    if (!is_tensor && !convert.is_valid())
      convert = converter_for(nb::borrow<nb::iterable>(nb::cast(arrays)));
    parts.push_back(to_tensor(is_tensor ? nb::borrow(part) : convert(part)));
  }
  return parts;
}

void bind_indexing(nb::module_& m) {
  m.def(
      "reshape",
      [](const TensorLike& x, const ShapeLike& shape, std::optional<bool> copy) {
        const Tensor view = reshape(to_tensor(x), to_shape(shape));
        return copy == true ? unlocked(&Tensor::copy, view) : view;
      },
      "x"_a, "shape"_a, nb::kw_only(), "copy"_a = nb::none(),
      "A view with another shape, or with `copy` an evaluated copy. One extent may be -1.");
  m.def(
      "broadcast_to",
      [](const TensorLike& x, const ShapeLike& shape) {
        return broadcast_to(to_tensor(x), to_shape(shape));
      },
      "x"_a, "shape"_a, "A view that repeats x.");
  m.def(
      "permute_dims",
      [](const TensorLike& x, const AxesLike& axes) {
        return permute_dims(to_tensor(x), to_dims(axes));
      },
      "x"_a, "axes"_a, "A view with the axes in another order.");
  m.def(
      "matrix_transpose", [](const TensorLike& x) { return matrix_transpose(to_tensor(x)); }, "x"_a,
      "A view with the last two axes swapped.");
  m.def(
      "expand_dims",
      [](const TensorLike& x, const AxesLike& axis) {
        return with_new_axes(to_tensor(x), to_dims(axis));
      },
      "x"_a, "axis"_a = 0, "A view with one or more new axes of extent 1.");
  m.def(
      "squeeze",
      [](const TensorLike& x, const AxesLike& axis) {
        return squeeze(to_tensor(x), to_axes(axis));
      },
      "x"_a, "axis"_a, "A view without some axes of extent 1.");
  m.def(
      "flip",
      [](const TensorLike& x, const std::optional<AxesLike>& axis) {
        return flip(to_tensor(x), axis ? to_axes(*axis) : Axes::all());
      },
      "x"_a, "axis"_a = nb::none(), "A view that runs backwards along some axes, or all.");
  m.def(
      "concat",
      [](const std::vector<TensorLike>& arrays, std::optional<std::int64_t> axis) {
        std::vector<Tensor> parts = to_parts(arrays);
        for (Tensor& part : parts) {
          if (!axis) part = reshape(std::move(part), Shape{-1});
        }
        return concat(std::move(parts), axis.value_or(0));
      },
      "arrays"_a, "axis"_a.none() = 0, "Joins tensors along an axis, or with None flattened.");
  m.def(
      "stack",
      [](const std::vector<TensorLike>& arrays, std::int64_t axis) {
        return stack(to_parts(arrays), axis);
      },
      "arrays"_a, "axis"_a = 0, "Joins tensors of one shape along a new axis.");
  m.def("slice_update", update, "x"_a, "key"_a, "value"_a,
        "x with x[key] replaced by the value, broadcast and converted to fit. Write the key as "
        "numpy.s_[:, 2:4].");
  m.def(
      "take",
      [](const TensorLike& x, const TensorLike& indices, std::optional<std::int64_t> axis) {
        return take(to_tensor(x, {indices}), to_tensor(indices, {x}), axis);
      },
      "x"_a, "indices"_a, "axis"_a = nb::none(),
      "Picks along an axis. An index that is out of range raises an Error at the next read.");
  m.def(
      "take_along_axis",
      [](const TensorLike& x, const TensorLike& indices, std::int64_t axis) {
        return take_along_axis(to_tensor(x, {indices}), to_tensor(indices, {x}), axis);
      },
      "x"_a, "indices"_a, "axis"_a = -1, "Picks one element along an axis for each index.");
}

}  // namespace

void bind_ops(nb::module_& module) {
  bind_elementwise(module);
  bind_reductions(module);
  bind_scans(module);
  bind_products(module);
  bind_sorts(module);
  bind_random(module);
  bind_indexing(module);
  bind_windows_and_scatters(module);
}

}  // namespace kfuse::python
