// The generator's steps that move elements or steer the engine, and the whole program.

#include "ir/operation.hpp"
#include "ir/types.hpp"
#include "tests/random/draft.hpp"

#include <fmt/format.h>

#include <numeric>

namespace kfuse::test::random {
namespace {

using Value = Draft::Value;
using Adder = void (*)(Draft&, const Value&);

Shape regrouped(Draft& draft, std::int64_t count) {
  Shape shape;
  for (std::int64_t rank = draft.below(4); rank > 0; --rank) {
    shape.push_back(std::gcd(count, draft.pick<std::int64_t>({1, 2, 3, 4, 6, 8, 12, 17, 35})));
    count /= shape.back();
  }
  shape.push_back(count);
  return shape;
}

template <class Function, class Argument>
Value add_view(Draft& draft, const char* name, Function function, const Value& x,
               const Argument& argument) {
  using kfuse::to_string;
  using random::to_string;
  const auto apply = [=](const Engine&, Tensors in) {
    return function(std::move(in[0]), argument);
  };
  return draft.add(fmt::format("{}({{0}}, {})", name, to_string(argument)), {x}, {apply}, true);
}

void add_any_view(Draft& draft, const Value& x) {
  Shape shape = x.like.shape();
  switch (draft.below(9)) {
    case 0:
    case 1: {
      std::vector<int> order(shape.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, draft.dice);
      add_view(draft, "permute_dims", permute_dims, x, Dims(order));
      break;
    }
    case 2:
    case 3: add_view(draft, "slice", slice, x, draft.random_slices(shape)); break;
    case 4: add_view(draft, "flip", flip, x, Dims{draft.random_axis(x)}); break;
    case 5: {
      const Dims axis = {draft.below(std::ssize(shape) + 1)};
      const auto expand = [](Tensor t, const Dims& at) { return expand_dims(std::move(t), at[0]); };
      const Value expanded = add_view(draft, "expand_dims", expand, x, axis);
      shape = expanded.like.shape();
      shape[axis[0]] = draft.pick<std::int64_t>({2, 3, 9});
      add_view(draft, "broadcast_to", broadcast_to, expanded, shape);
      break;
    }
    case 6: add_view(draft, "squeeze", squeeze, x, Dims{draft.random_axis(x)}); break;
    default: add_view(draft, "reshape", reshape, x, regrouped(draft, x.like.size()));
  }
}

Value add_update(Draft& draft, const Value& x) {
  const std::vector<Slice> window = draft.random_slices(x.like.shape());
  const std::int64_t number = draft.below(3);
  std::vector operands = {x};
  if (!draft.one_in(4)) operands.push_back(draft.partner(slice(x.like, window).shape()));
  const auto apply = [=](const Engine&, Tensors in) {
    return slice_update(std::move(in[0]), window,
                        in.size() == 1 ? Operand(number) : std::move(in[1]));
  };
  return draft.add(fmt::format("slice_update({{0}}, {}, {})", to_string(window),
                               operands.size() == 1 ? std::to_string(number) : "{1}"),
                   operands, {apply});
}

void add_concat(Draft& draft, const Value& x) {
  const std::int64_t axis = draft.random_axis(x);
  std::vector parts = {x};
  std::string text = "concat([{0}";
  for (auto more = draft.pick<int>({0, 1, 1, 1, 2, 5}); more > 0; --more) {
    Shape shape = x.like.shape();
    if (draft.one_in(3)) shape[axis] = draft.below(4);
    text += fmt::format(", {{{}}}", parts.size());
    parts.push_back(draft.partner(shape, true));
  }
  const auto apply = [=](const Engine&, Tensors in) { return concat(std::move(in), axis); };
  draft.add(fmt::format("{}], {})", text, axis), parts, {apply});
}

void add_window(Draft& draft, const Value& x) {
  const std::int64_t axis = draft.random_axis(x);
  const std::int64_t count = 1 + draft.below(3);
  const std::int64_t step = 1 + draft.below(3);
  Dims before = x.like.shape();
  Dims after = before;
  for (std::size_t i = 0; i < before.size(); ++i) {
    before[i] = draft.one_in(2) ? 0 : draft.below(3);
    after[i] = draft.one_in(2) ? 0 : draft.below(3);
  }
  const auto mode = static_cast<PadMode>(draft.below(5));
  const auto add = [&](const std::string& text, const auto& op, bool is_view = false) {
    draft.add(text, {x}, {[=](const Engine&, Tensors in) { return op(std::move(in[0])); }},
              is_view);
  };
  switch (draft.below(7)) {
    case 0:
      return add(fmt::format("roll({{0}}, {}, {})", count - 2 * step, axis),
                 [=](Tensor t) { return roll(std::move(t), count - 2 * step, axis); });
    case 1:
      return add(fmt::format("repeat({{0}}, {}, {})", count, axis),
                 [=](Tensor t) { return repeat(std::move(t), count, axis); });
    case 2:
      return add(fmt::format("tile({{0}}, [{}, {}])", count, step),
                 [=](Tensor t) { return tile(std::move(t), {count, step}); });
    case 3:
    case 4:
      return add(fmt::format("pad({{0}}, {}, {}, mode {}, 1)", kfuse::to_string(before),
                             kfuse::to_string(after), static_cast<int>(mode)),
                 [=](Tensor t) { return pad(std::move(t), before, after, mode, 1); });
    default:
      return add(
          fmt::format("sliding_window({{0}}, {}, {}, {})", count, axis, step),
          [=](Tensor t) { return sliding_window(std::move(t), count, axis, step); }, true);
  }
}

/// Of indices that are in range for an axis of `x`.
Value add_indices(Draft& draft, const Value& x, std::int64_t axis, bool along) {
  const std::int64_t extent = x.like.shape()[axis];
  Shape shape = x.like.shape();
  shape[axis] = draft.pick<std::int64_t>({1, 4, 17, extent});
  if (!along) shape = draft.pick<Shape>({{}, {shape[axis]}, {2, 3}});
  Value indices = draft.partner(shape, true);
  if (!ir::is_integer(indices.like.dtype())) indices = add_cast(draft, indices, DType::int64);
  const bool from_the_end = draft.one_in(3);
  return add_named(draft, "remainder", indices, from_the_end ? -extent : extent);
}

Value add_scatter(Draft& draft, const Value& x) {
  const std::int64_t axis = draft.random_axis(x);
  const bool along = draft.one_in(2);
  const Value indices = add_indices(draft, x, axis, along);
  if (x.like.size() == 0 || x.like.ndim() == max_rank) throw Draft::Refused{};
  const Value values =
      draft.partner(along ? indices.like.shape() : take(x.like, indices.like, axis).shape());
  const bool adds = draft.one_in(2);
  const auto op = along ? (adds ? scatter_add : scatter) : (adds ? index_add : index_put);
  const char* name =
      along ? (adds ? "scatter_add" : "scatter") : (adds ? "index_add" : "index_put");
  const auto apply = [=](const Engine&, Tensors in) {
    return op(std::move(in[0]), std::move(in[1]), std::move(in[2]), axis);
  };
  return draft.add(fmt::format("{}({{0}}, {{1}}, {{2}}, {})", name, axis), {x, indices, values},
                   {apply, Drift::opaque});
}

void add_random(Draft& draft, const Value& x) {
  const Shape shape = x.like.shape();
  const DType dtype = draft.random_dtype();
  const auto apply = [=](const Engine&, const Tensors& in) {
    return random_uniform(in[0], shape, dtype);
  };
  draft.add(fmt::format("random_uniform({{0}}, {}, {})", kfuse::to_string(shape), name_of(dtype)),
            {draft.partner({2}, true, DType::int64)}, {apply, Drift::opaque});
}

void add_take(Draft& draft, const Value& x) {
  const std::int64_t axis = draft.random_axis(x);
  const bool along = draft.one_in(2);
  const Value indices = add_indices(draft, x, axis, along);
  const auto apply = [=](const Engine&, Tensors in) {
    return along ? take_along_axis(std::move(in[0]), std::move(in[1]), axis)
                 : take(std::move(in[0]), std::move(in[1]), axis);
  };
  draft.add(fmt::format("take{}({{0}}, {{1}}, {})", along ? "_along_axis" : "", axis), {x, indices},
            {apply, Drift::gather});
}

void add_sort(Draft& draft, const Value& x) {
  const std::int64_t axis = draft.random_axis(x);
  const std::int64_t length = x.like.shape()[axis];
  const std::int64_t count = draft.one_in(2) ? length : draft.below(length + 1);
  const SortOrder order = draft.one_in(2) ? SortOrder::ascending : SortOrder::descending;
  const bool positions = draft.one_in(2);
  const auto apply = [=](const Engine&, Tensors in) {
    const TopK top = top_k(std::move(in[0]), count, axis, order);
    return positions ? top.indices : top.values;
  };
  draft.add(fmt::format("top_k({{0}}, {}, {}{}).{}", count, axis,
                        order == SortOrder::ascending ? ", ascending" : "",
                        positions ? "indices" : "values"),
            {x}, {apply, Drift::opaque});
}

void add_source(Draft& draft, const Value& x) {
  const Shape shape = draft.one_in(2) ? x.like.shape() : draft.random_shape();
  const DType dtype = draft.random_dtype();
  const std::int64_t start = draft.below(5);
  const std::int64_t count = shape.empty() ? 1 : shape.back();
  if (draft.one_in(2)) {
    draft.input(shape, dtype);
  } else if (draft.one_in(2)) {
    draft.add(
        fmt::format("full({}, {}, {})", kfuse::to_string(shape), start, name_of(dtype)), {},
        {[=](const Engine& engine, const Tensors&) { return engine.full(shape, start, dtype); }});
  } else {
    const Scalar step = draft.one_in(2) ? Scalar(1) : draft.pick<Scalar>({-2, 0.25});
    const Scalar stop = ir::is_float(step.dtype())
                            ? Scalar(static_cast<double>(4 * start + count) / 4)
                            : start + step.integer() * count;
    draft.add(
        fmt::format("arange({}, {}, {}, {})", start, stop.real(), step.real(), name_of(dtype)), {},
        {[=](const Engine& engine, const Tensors&) {
          return engine.arange(start, stop, step, dtype);
        }});
  }
}

/// Overwrites one or two tensors, or windows of them, mostly with something that reads them.
void add_write(Draft& draft, const Value& x) {
  Step write{Step::Kind::write, "eval_into("};
  std::vector<Value> operands;
  for (const Value& to :
       {draft.one_in(2) ? x : draft.pick(draft.values), draft.pick(draft.values)}) {
    if (to.is_view || (!operands.empty() && (operands[0].name == to.name || draft.one_in(2))))
      continue;
    std::vector<Slice> window;
    if (draft.one_in(3)) window = draft.random_slices(to.like.shape());
    Value value = to;
    if (window.empty() && draft.one_in(3)) {
      value = draft.one_in(2) ? add_update(draft, to) : add_scatter(draft, to);
    } else {
      if (to.like.ndim() > 0 && draft.one_in(3))
        value = add_view(draft, "flip", flip, to, Dims{draft.random_axis(to)});
      if (!window.empty()) value = add_view(draft, "slice", slice, value, window);
      const Value other = draft.partner(value.like.shape(), true, to.like.dtype());
      value = draft.one_in(4) ? other : add_named(draft, "add", value, other);
    }
    write.text += fmt::format("{}{{{}}}{} <- {{{}}}", operands.empty() ? "" : ", ", operands.size(),
                              window.empty() ? "" : to_string(window), operands.size() + 1);
    operands.insert(operands.end(), {to, value});
    write.windows.push_back(window);
  }
  if (operands.empty()) return;
  write.text += ")";
  draft.add(std::move(write), operands);
  for (std::size_t i = 0; i < operands.size(); i += 2)
    std::ranges::find(draft.values, operands[i].name, &Value::name)->is_used = false;
}

void add_config(Draft& draft, const FusionConfig& config) {
  std::string text = config.to_json();
  std::erase_if(text, [](char c) { return c == '\n' || c == ' ' || c == '"'; });
  draft.add({.kind = Step::Kind::configure, .text = "set_config" + text, .config = config});
}

void add_config(Draft& draft) {
  const auto most = draft.pick<std::int64_t>({1, 2, 3, 16, 16, 64, 1024, 1024, 1024});
  FusionConfig config = FusionConfig{}.with_max_fusion_ops(most);
  config.enabled = !draft.one_in(25);
  config.min_fusion_ops = std::min(most, draft.pick<std::int64_t>({1, 2, 2, 2, 4}));
  config.max_pending_ops = draft.pick<std::int64_t>({3, 8, 64, 2048, INT64_MAX});
  config.detect_advanced_patterns = !draft.one_in(8);
  config.track_stats = !draft.one_in(8);
  config.fuse_by_cost = !draft.one_in(3);
  // These two empty the cache, and what earlier programs left there is part of the test.
  config.cache_enabled = !draft.one_in(2000);
  config.cache_max_entries = draft.one_in(2000) ? 1 : lasting_cache_entries;
  add_config(draft, config);
}

/// Two ops on a value, and then the same two again, or others of those kinds.
void add_repeat(Draft& draft, const Value& x) {
  const std::vector<Adder> kinds = {add_unary,   add_unary,     add_binary, add_any_view,
                                    add_window,  add_sort,      add_scan,   add_reduction,
                                    add_product, add_normalizer};
  const std::array adders = {draft.pick(kinds), draft.pick(kinds)};
  const bool is_exact = !draft.one_in(3);
  const std::mt19937 dice = draft.dice;
  for (int round = 0; round < 2; ++round) {
    if (is_exact) draft.dice = dice;
    adders[0](draft, x);
    adders[1](draft, Value(draft.values.back()));
  }
}

void add_step(Draft& draft) {
  static const std::vector<std::pair<int, Adder>> weighted = {
      {14, add_unary},
      {22, add_binary},
      {4, add_ternary},
      {10, add_reduction},
      {4, add_normalizer},
      {3, add_pattern},
      {18, add_any_view},
      {3, add_concat},
      {3, add_take},
      {5, add_window},
      {4, add_scan},
      {2, add_sort},
      {5, add_product},
      {1, add_random},
      {5, add_repeat},
      {3, [](Draft& d, const Value& x) { add_scatter(d, x); }},
      {4, add_source},
      {4, add_write},
      {3, [](Draft& d, const Value& x) { add_update(d, x); }},
      {3, [](Draft& d, const Value& x) { d.add({Step::Kind::read}, {x}); }},
      {1, [](Draft& d, const Value&) { add_config(d); }}};
  std::int64_t lot = draft.below(std::transform_reduce(
      weighted.begin(), weighted.end(), 0, std::plus{}, [](auto each) { return each.first; }));
  for (const auto& [weight, adder] : weighted) {
    if (lot -= weight; lot < 0) return adder(draft, draft.any());
  }
}

/// A few steps, each on the result of the last. None reduces: after hundreds of sums, no bound on
/// their rounding would be left to check by.
void add_loop_body(Draft& draft) {
  const DType dtype = draft.values.back().like.dtype();
  const bool widens = draft.one_in(2);
  if (widens) add_cast(draft, Value(draft.values.back()), DType::float32);
  for (std::int64_t left = draft.below(3); left >= 0; --left) {
    const auto adder = draft.pick<Adder>({add_unary, add_unary, add_binary, add_binary, add_ternary,
                                          add_activation, add_activation, add_any_view});
    adder(draft, Value(draft.values.back()));
  }
  if (widens) add_cast(draft, Value(draft.values.back()), dtype);
}

/// Two evaluations that differ only in their wiring, which chance seldom gives.
void add_twins(Draft& draft) {
  const Value x = draft.input({5}, DType::float32);
  const Value y = draft.input({5}, DType::float32);
  for (const Value& again : {x, y}) {
    const Value product = add_named(draft, "multiply", x, y);
    draft.add({Step::Kind::read}, {add_named(draft, "subtract", product, again)});
  }
}

/// What nothing has used is read at the end, and so are some intermediates, which stay held.
Steps finish(Draft& draft, std::int64_t held_one_in) {
  std::vector<Value> together;
  std::vector<Value> afterwards;
  for (const Value& value : draft.values) {
    if (!value.is_used || draft.one_in(held_one_in))
      (draft.one_in(value.is_used ? 2 : 6) ? afterwards : together).push_back(value);
  }
  if (!together.empty()) draft.add({Step::Kind::read}, together);
  for (const Value& value : afterwards) draft.add({Step::Kind::read}, {value});
  return std::move(draft.steps);
}

}  // namespace

Steps generate(unsigned seed, bool may_be_large) {
  Draft draft(seed, may_be_large);
  add_config(draft);
  const Shape shape = draft.random_shape();
  draft.input(shape, draft.random_dtype());
  for (const std::int64_t count = 4 + draft.below(18); std::ssize(draft.steps) < count;) {
    try {
      add_step(draft);
    } catch (const Draft::Refused&) {
      continue;
    }
  }
  draft.steps = finish(draft, 6);
  if (draft.one_in(10)) add_twins(draft);
  return std::move(draft.steps);
}

Steps generate_attention(unsigned seed) {
  Draft draft(seed, false);
  draft.allow(10'000);
  const std::int64_t heads = 1 + draft.below(3);
  const std::int64_t width = 2 + draft.below(7);
  // Scores that are exact leave a bound on most of what follows.
  const auto factor = [&](const Shape& shape) {
    const Value digits = add_named(draft, "remainder", draft.input(shape, DType::int32), Scalar(3));
    return add_cast(draft, digits, DType::float32);
  };
  const Value queries = factor({heads, 33 + draft.below(40), width});
  add_matmul(draft, queries, factor({draft.one_in(3) ? 1 : heads, width, 33 + draft.below(40)}));
  const auto add_any = [&](const std::vector<Adder>& adders) {
    try {
      draft.pick(adders)(draft, Value(draft.values.back()));
    } catch (const Draft::Refused&) {
      return;
    }
  };
  for (std::int64_t left = draft.below(4); left > 0; --left)
    add_any({add_binary, add_ternary, add_any_view, add_normalizer, add_scan, add_pattern});
  add_any({add_product, add_product, add_reduction});
  return finish(draft, 8);
}

Steps generate_network(unsigned seed, bool may_be_large) {
  Draft draft(seed, may_be_large);
  add_config(draft);
  Shape shape = {draft.pick<int>({1, 1, 2, 3}), draft.pick<int>({1, 2, 3, 16, 17})};
  for (std::int64_t left = 1 + draft.below(3); left > 0; --left)
    shape.push_back(draft.one_in(30) ? 0 : 1 + draft.below(shape.size() == 2 ? 20 : 5));
  draft.allow(std::max<std::int64_t>(ir::element_count(shape), may_be_large ? 6000 : 1000));
  const Value digits = add_named(draft, "remainder", draft.input(shape, DType::int32), Scalar(3));
  add_cast(draft, digits, draft.one_in(4) ? draft.random_dtype() : DType::float32);
  for (std::int64_t left = 2 + draft.below(6); left > 0; --left) {
    try {
      if (draft.one_in(2)) {
        add_step(draft);
      } else {
        (draft.one_in(5) ? add_quantized_product : add_convolution)(draft, draft.any());
      }
    } catch (const Draft::Refused&) {
      continue;
    }
  }
  return finish(draft, 6);
}

Steps generate_long(unsigned seed) {
  Draft draft(seed, false);
  add_config(draft, FusionConfig{}
                        .with_max_fusion_ops(draft.pick<std::int64_t>({16, 64, 1024, 1024}))
                        .with_max_pending_ops(draft.pick<std::int64_t>({64, 2048, 100'000}))
                        .with_cache_size(lasting_cache_entries));
  const auto shape = draft.pick<Shape>({{5}, {3, 9}, {2, 1, 17}});
  draft.input(shape, draft.one_in(3) ? DType::float16 : draft.random_dtype());
  std::mt19937 body = draft.dice;
  for (const std::int64_t count = 200 + draft.below(2800); std::ssize(draft.steps) < count;) {
    try {
      draft.dice = body;
      add_loop_body(draft);
    } catch (const Draft::Refused&) {
      body = draft.dice;
    }
  }
  return finish(draft, 500);
}

}  // namespace kfuse::test::random
