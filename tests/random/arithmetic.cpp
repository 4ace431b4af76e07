// The generator's steps that compute.

#include "ir/types.hpp"
#include "tests/random/draft.hpp"
#include "tests/support/op_tables.hpp"

#include <fmt/format.h>

#include <set>

namespace kfuse::test::random {
namespace {

using Value = Draft::Value;

Drift drift_of(std::string_view name) {
  static const std::set<std::string_view> steady = {"add",     "subtract", "multiply", "minimum",
                                                    "maximum", "negative", "abs",      "square",
                                                    "cube",    "relu"};
  static const std::set<std::string_view> jumpy = {
      "sign", "floor", "ceil",  "trunc",    "round",     "floor_divide", "remainder",
      "pow",  "tan",   "atan2", "copysign", "nextafter", "cross_product"};
  return steady.contains(name)  ? Drift::steady
         : jumpy.contains(name) ? Drift::jumpy
                                : Drift::smooth;
}

std::string text_of(Scalar number) {
  if (number.dtype() == DType::bool_) return number.integer() != 0 ? "true" : "false";
  return ir::is_float(number.dtype()) ? fmt::format("{:#}", number.real())
                                      : std::to_string(number.integer());
}

Value add_named(Draft& draft, std::string_view name, const Value& x) {
  const Unary& each = *std::ranges::find(unary_ops(), name, &Unary::name);
  const auto apply = [&each](const Engine&, Tensors in) { return each.op(std::move(in[0])); };
  return draft.add(fmt::format("{}({{0}})", name), {x}, {apply, drift_of(name), each.tolerance});
}

using Reduce = Tensor (*)(Tensor, const Axes&, KeepDims);

Value add_over(Draft& draft, const char* name,
               const std::function<Tensor(Tensor, const Axes&, KeepDims)>& reduce, Drift drift,
               const Value& x, const Dims& axes, bool kept = true, double parameter = 0) {
  const auto apply = [=](const Engine&, Tensors in) {
    return reduce(std::move(in[0]), axes, kept ? keepdims : KeepDims::no);
  };
  // An exact sum is still rounded twice on its way to a mean, or to 16 bits.
  return draft.add(
      fmt::format("{}({{0}}, {}{})", name, kfuse::to_string(axes), kept ? ", keepdims" : ""), {x},
      {apply, drift, {drift == Drift::mean ? 1.0 : 0}, axes, parameter});
}

Value as_float(Draft& draft, const Value& x) {
  return ir::is_float(x.like.dtype()) ? x : add_cast(draft, x, DType::float32);
}

/// Spells a pattern out. It is one only if `y` is `x`, and both axes are the same.
void spell(Draft& d, std::string_view pattern, const Value& x, const Value& y, const Dims& axes,
           const Dims& other_axes) {
  const auto scaled = [&](const Value& centred, const Value& spread) {
    const Value variance =
        add_over(d, "mean", Reduce(mean), Drift::mean, add_named(d, "square", spread), axes);
    add_named(d, "divide", centred, add_named(d, "sqrt", add_named(d, "add", variance, 1e-5)));
  };
  const auto less = [&](const char* name, Reduce reduce, Drift drift) {
    const Value row = add_over(d, name, reduce, drift, x, other_axes);
    const Value first = add_named(d, "subtract", x, row);
    return std::pair(first, y.name == x.name ? first : add_named(d, "subtract", y, row));
  };
  if (pattern == "silu") {
    add_named(d, "multiply", x, add_named(d, "sigmoid", y));
  } else if (pattern == "gelu") {
    const Value gate =
        add_named(d, "add", add_named(d, "erf", add_named(d, "multiply", y, 0.7071)), 1);
    add_named(d, "multiply", add_named(d, "multiply", x, 0.5), gate);
  } else if (pattern == "rms_norm") {
    scaled(x, y);
  } else if (pattern == "layer_norm") {
    std::apply(scaled, less("mean", mean, Drift::mean));
  } else {
    const auto [shifted, other] = less("max", max, Drift::extreme);
    const Value e = add_named(d, "exp", other);
    const Value total = add_over(d, "sum", Reduce(sum), Drift::sum, e, axes);
    if (pattern == "log_softmax") {
      add_named(d, "subtract", shifted, add_named(d, "log", total));
    } else {
      add_named(d, "divide", y.name == x.name ? e : add_named(d, "exp", shifted), total);
    }
  }
}

/// A pattern cannot change a result, so the matcher is judged by the name that it gives.
testing::AssertionResult is_named(const Steps& steps, const std::vector<Value>& inputs,
                                  std::string_view pattern, bool expected) {
  const Engine engine;
  std::map<Name, Tensor> tensors;
  for (const Value& input : inputs)
    tensors[input.name] = guarded(engine, input.like.shape(), input.like.dtype(), true);
  for (const Step& step : steps) {
    Tensors operands;
    for (const Name name : step.operands) operands.push_back(tensors.at(name));
    tensors[step.result] = step.op.apply(engine, std::move(operands));
  }
  const Tensor result = tensors.at(steps.back().result);
  tensors.clear();
  const std::string plan = engine.explain(result);
  const bool found = plan.find(fmt::format("pattern \"{}\"", pattern)) != std::string::npos;
  return found == expected ? testing::AssertionSuccess() : testing::AssertionFailure() << plan;
}

}  // namespace

Value add_cast(Draft& draft, const Value& x, DType dtype) {
  const auto apply = [=](const Engine&, Tensors in) { return astype(std::move(in[0]), dtype); };
  return draft.add(fmt::format("astype({{0}}, {})", name_of(dtype)), {x}, {apply, Drift::steady});
}

Value add_named(Draft& draft, std::string_view name, const Value& a,
                const std::variant<Value, Scalar>& b, bool swapped) {
  const Binary& each = *std::ranges::find(binary_ops(), name, &Binary::name);
  const auto* number = std::get_if<Scalar>(&b);
  const auto apply = [&each, swapped, scalar = number != nullptr ? *number : 0](const Engine&,
                                                                                Tensors in) {
    Operand other = in.size() == 1 ? Operand(scalar) : std::move(in[1]);
    return swapped ? each.op(std::move(other), std::move(in[0]))
                   : each.op(std::move(in[0]), std::move(other));
  };
  const std::string other = number != nullptr ? text_of(*number) : "{1}";
  return draft.add(
      fmt::format("{}({}, {})", name, swapped ? other : "{0}", swapped ? "{0}" : other),
      number != nullptr ? std::vector{a} : std::vector{a, std::get<Value>(b)},
      {apply, drift_of(name), each.tolerance});
}

void add_unary(Draft& draft, const Value& x) {
  if (draft.one_in(5)) {
    add_cast(draft, x,
             draft.one_in(2) ? draft.random_dtype()
                             : draft.pick(std::vector(all_dtypes.begin(), all_dtypes.end())));
  } else {
    add_named(draft, draft.pick(unary_ops()).name, x);
  }
}

void add_binary(Draft& draft, const Value& x) {
  const std::string_view name =
      draft.one_in(2) ? draft.pick(binary_ops()).name
                      : draft.pick<const char*>({"add", "subtract", "multiply", "divide"});
  const bool swapped = draft.one_in(3);
  if (draft.one_in(3)) {
    add_named(draft, name, x, draft.random_scalar(), swapped);
  } else {
    add_named(draft, name, x, draft.one_in(6) ? draft.any() : draft.partner(x.like.shape()),
              swapped);
  }
}

void add_ternary(Draft& draft, const Value& x) {
  const Value y = draft.partner(x.like.shape());
  const Scalar number = draft.random_scalar();
  const bool with_number = draft.one_in(2);
  const auto last = [=](Tensors& in) { return with_number ? Operand(number) : std::move(in[2]); };
  const std::string text = with_number ? text_of(number) : "{2}";
  const bool clips = draft.one_in(3);
  std::vector operands = {clips ? x : add_named(draft, "greater", x, y), clips ? y : x};
  if (!with_number) operands.push_back(draft.partner(x.like.shape()));
  const auto apply = [=](const Engine&, Tensors in) {
    return clips ? clip(std::move(in[0]), std::move(in[1]), last(in))
                 : where(std::move(in[0]), std::move(in[1]), last(in));
  };
  draft.add((clips ? "clip({0}, {1}, " : "where({0}, {1}, ") + text + ")", operands,
            {apply, Drift::steady});
}

void add_reduction(Draft& draft, const Value& x) {
  struct Kind {
    const char* name;
    Reduce reduce;
    Drift drift;
  };
  const Kind kind = draft.pick<Kind>({{"sum", sum, Drift::sum},
                                      {"sum", sum, Drift::sum},
                                      {"mean", mean, Drift::mean},
                                      {"prod", prod, Drift::prod},
                                      {"max", max, Drift::extreme},
                                      {"min", min, Drift::extreme},
                                      {"any", any, Drift::choice},
                                      {"all", all, Drift::choice},
                                      {"var", nullptr, Drift::var},
                                      {"arg", nullptr, Drift::choice}});
  Dims axes;
  if (draft.one_in(3)) {
    for (std::size_t axis = 0; axis < x.like.ndim(); ++axis) {
      if (!draft.one_in(3)) axes.push_back(static_cast<std::int64_t>(axis));
    }
  } else {
    axes.push_back(draft.random_axis(x));
  }
  const bool kept = !draft.one_in(3);
  const bool other_way = draft.one_in(2);
  if (kind.reduce != nullptr) {
    add_over(draft, kind.name, kind.reduce, kind.drift, x, axes, kept);
  } else if (kind.drift == Drift::var) {
    const double correction = other_way ? 1 : 0;
    const auto reduce = [=](Tensor t, const Axes& over, KeepDims keep) {
      return var(std::move(t), over, keep, correction);
    };
    add_over(draft, other_way ? "sample var" : "var", reduce, kind.drift, x, axes, kept,
             correction);
  } else {
    if (axes.size() != 1) axes = std::views::iota(std::size_t{0}, x.like.ndim());
    const auto axis = axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
    const auto reduce = [=](Tensor t, const Axes&, KeepDims keep) {
      return (other_way ? argmin : argmax)(std::move(t), axis, keep);
    };
    add_over(draft, other_way ? "argmin" : "argmax", reduce, kind.drift, x, axes, kept);
  }
  // Putting it back beside its rows is what makes kernels of several passes.
  if (!kept || draft.one_in(2)) return;
  const Value beside =
      add_named(draft, draft.pick<const char*>({"subtract", "multiply", "maximum"}), x,
                Value(draft.values.back()));
  if (x.like.ndim() > 1 && draft.one_in(3)) {
    add_over(draft, "sum", sum, Drift::sum, beside,
             std::views::iota(std::size_t{0}, x.like.ndim() - 1), other_way);
  }
}

void add_normalizer(Draft& draft, const Value& x) {
  const std::int64_t axis = draft.random_axis(x);
  std::vector operands = {as_float(draft, x)};
  const auto drift =
      draft.pick<Drift>({Drift::softmax, Drift::log_softmax, Drift::layer_norm, Drift::rms_norm});
  if (drift <= Drift::log_softmax) {
    const bool plain = drift == Drift::softmax;
    const auto apply = [=](const Engine&, Tensors in) {
      return (plain ? softmax : log_softmax)(std::move(in[0]), axis);
    };
    draft.add(fmt::format("{}softmax({{0}}, {})", plain ? "" : "log_", axis), operands,
              {apply, drift, {}, {axis}});
    return;
  }
  const bool centres = drift == Drift::layer_norm;
  std::string text = centres ? "layer_norm({0}" : "rms_norm({0}";
  for (std::int64_t more = draft.below(centres ? 3 : 2); more > 0; --more) {
    text += fmt::format(", {{{}}}", operands.size());
    operands.push_back(draft.partner({x.like.shape().back()}, true));
  }
  const auto eps = draft.pick<double>({1e-5, 1e-12, 0.5});
  const auto apply = [=](const Engine&, Tensors in) {
    const auto given = [&](std::size_t i) {
      return i < in.size() ? std::optional(std::move(in[i])) : std::nullopt;
    };
    return centres ? layer_norm(std::move(in[0]), given(1), given(2), eps)
                   : rms_norm(std::move(in[0]), given(1), eps);
  };
  draft.add(fmt::format("{}, eps {})", text, eps), operands, {apply, drift, {}, {-1}, eps});
}

Value add_matmul(Draft& draft, const Value& a, const Value& b) {
  const auto apply = [](const Engine&, Tensors in) {
    return matmul(std::move(in[0]), std::move(in[1]));
  };
  return draft.add("matmul({0}, {1})", {a, b}, {apply, Drift::product});
}

void add_product(Draft& draft, const Value& x) {
  const Shape shape = x.like.shape();
  if (shape.empty()) throw Draft::Refused{};
  const bool is_left = shape.size() == 1 || draft.one_in(2);
  const auto free = draft.pick<std::int64_t>({1, 3, 7, 17});
  Shape other = is_left ? Shape{shape.back(), free} : Shape{free, shape[shape.size() - 2]};
  if (shape.size() > 2 && draft.one_in(2)) other = {shape[shape.size() - 3], other[0], other[1]};
  if (draft.one_in(6)) other = {is_left ? shape.back() : shape[shape.size() - 2]};
  const Value y = draft.partner(other, true, x.like.dtype());
  add_matmul(draft, is_left ? x : y, is_left ? y : x);
}

void add_convolution(Draft& draft, const Value& given) {
  Value x = given;
  while (x.like.ndim() < 3) {
    const std::int64_t axis =
        draft.below(2) * std::min<std::int64_t>(static_cast<std::int64_t>(x.like.ndim()), 1);
    const auto expand = [=](const Engine&, Tensors in) {
      return expand_dims(std::move(in[0]), axis);
    };
    x = draft.add(fmt::format("expand_dims({{0}}, {})", axis), {x}, {expand}, true);
  }
  // A second one may read the first with its channels last.
  for (std::int64_t left = 1 + draft.below(2); left > 0; --left) {
    const std::int64_t channels = x.like.shape()[1];
    const bool is_transposed = draft.one_in(3);
    ConvOptions options{.stride = {},
                        .padding = {},
                        .dilation = {},
                        .groups = draft.one_in(3) ? std::max<std::int64_t>(channels, 1) : 1};
    const auto outputs =
        draft.pick<std::int64_t>({1, 2, options.groups > 1 ? 1 : 5, options.groups > 1 ? 1 : 17});
    Shape shape = is_transposed ? Shape{channels, outputs}
                                : Shape{outputs * options.groups, channels / options.groups};
    std::int64_t depth = channels + 1;
    for (std::size_t axis = 2; axis < x.like.ndim(); ++axis) {
      // Winograd's tiles have a bound of another kind, and a test of their own.
      shape.push_back(1 + draft.below(channels < 8 || axis + 1 < x.like.ndim() ? 3 : 2));
      depth *= shape.back();
      options.stride.push_back(draft.pick<int>({1, 1, 2, 3}));
      options.padding.push_back(draft.pick<int>({0, 1, 1, 2}));
      options.dilation.push_back(draft.pick<int>({1, 1, 2}));
    }
    Value weight = draft.partner(shape, true, x.like.dtype());
    // Whether a transposed one's gaps are terms shows only in zero times infinity.
    if (is_transposed || draft.one_in(2))
      weight = add_cast(draft, add_cast(draft, weight, DType::int8), x.like.dtype());
    const auto apply = [=](const Engine&, Tensors in) {
      return is_transposed ? conv_transpose(std::move(in[0]), std::move(in[1]), options)
                           : conv(std::move(in[0]), std::move(in[1]), options);
    };
    x = draft.add(fmt::format("conv{}({{0}}, {{1}}, stride {}, padding {}, dilation {}, {} groups)",
                              is_transposed ? "_transpose" : "", kfuse::to_string(options.stride),
                              kfuse::to_string(options.padding), kfuse::to_string(options.dilation),
                              options.groups),
                  {x, weight}, {apply, Drift::product, {}, {}, static_cast<double>(depth)});
  }
}

void add_quantized_product(Draft& draft, const Value& given) {
  const int bits = draft.pick<int>({4, 8});
  const Packing packing = draft.one_in(2) ? Packing::pairs : Packing::halves;
  const std::int64_t groups = 1 + draft.below(3);
  const std::int64_t depth = groups * draft.pick<std::int64_t>({2, 8, 32, 32, 48});
  const auto rows = draft.pick<std::int64_t>({1, 7, 17});
  const Value values = draft.input({rows, depth * bits / 8}, DType::uint8);
  const Value scales = draft.input({rows, groups}, DType::float32);
  const auto unpack = [=](const Engine&, Tensors in) {
    return matrix_transpose(dequantize({in[0], in[1], std::nullopt, bits, packing}));
  };
  const Value weights = draft.add(fmt::format("dequantize({{0}}, {{1}}, {} bits{})^T", bits,
                                              packing == Packing::halves ? " in halves" : ""),
                                  {values, scales}, {unpack, Drift::opaque});
  const bool fits = given.like.ndim() > 0 && given.like.shape().back() == depth;
  add_matmul(draft,
             fits ? given : draft.partner({1 + draft.below(12), depth}, true, DType::float32),
             weights);
}

void add_scan(Draft& draft, const Value& x) {
  const std::int64_t axis = draft.random_axis(x);
  const bool adds = !draft.one_in(3);
  const auto direction = draft.one_in(3) ? ScanDirection::backward : ScanDirection::forward;
  const auto apply = [=](const Engine&, Tensors in) {
    return (adds ? cumulative_sum : cumulative_prod)(std::move(in[0]), axis, direction);
  };
  draft.add(fmt::format("cumulative_{}({{0}}, {}{})", adds ? "sum" : "prod", axis,
                        direction == ScanDirection::backward ? ", backward" : ""),
            {x}, {apply, adds ? Drift::running_sum : Drift::running_prod, {}, {axis}});
}

void add_activation(Draft& draft, const Value& given) {
  const Value x = as_float(draft, given);
  spell(draft, draft.one_in(2) ? "gelu" : "silu", x, x, {}, {});
}

void add_pattern(Draft& draft, const Value& given) {
  const auto pattern = draft.pick<std::string_view>(
      {"softmax", "log_softmax", "layer_norm", "rms_norm", "gelu", "silu"});
  const Dims axes = {draft.random_axis(given)};
  const Dims other_axes = draft.one_in(5) ? Dims{draft.random_axis(given)} : axes;
  const Value x = as_float(draft, given);
  const Value y = draft.one_in(3) ? draft.partner(x.like.shape(), true, x.like.dtype()) : x;
  const std::ptrdiff_t first = std::ssize(draft.steps);
  spell(draft, pattern, x, y, axes, other_axes);
  if (other_axes != axes || x.like.size() == 0) return;
  const bool expected = x.name == y.name;
  draft.add({.kind = Step::Kind::claim,
             .text = fmt::format("{} {} of shape {}, over {}",
                                 expected ? "recognise" : "tell apart what is nearly", pattern,
                                 kfuse::to_string(x.like.shape()), axes[0]),
             .claim = [=, steps = Steps(draft.steps.begin() + first, draft.steps.end())] {
               return is_named(steps, {x, y}, pattern, expected);
             }});
}

}  // namespace kfuse::test::random
