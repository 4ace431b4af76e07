// Random programs on integers, where every result is exact, so that any slip in indexing, grouping,
// caching or overwriting shows. KFUSE_TEST_PROGRAMS sets how many are run.

#include "tests/support/replay.hpp"
#include "tests/support/support.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace kfuse::test {
namespace {

/// Runs each step on the engine under test, and records it on one that only the interpreter reads.
class RandomProgram {
 public:
  RandomProgram(const Engine& engine, const Engine& oracle, unsigned seed)
      : real_(engine), model_(oracle, true), generator_(seed) {}

  void run() {
    const std::int64_t most = pick({2, 3, 16, 16, 64});
    real_.engine.set_config(FusionConfig{}
                                .with_enabled(below(12) > 0)
                                .with_max_fusion_ops(most)
                                .with_min_fusion_ops(std::min(most, pick({1, 2, 2, 4})))
                                .with_max_pending_ops(pick({3, 8, 64}))
                                .with_advanced_patterns(below(6) > 0));
    add_input(random_shape());
    for (std::int64_t steps = 4 + below(24); steps > 0 && !testing::Test::HasFailure(); --steps)
      step();
    Tensors all;
    for (const Value& value : live_) all.push_back(value.real);
    if (below(2) == 0) real_.engine.eval(all);
    for (const Value& value : live_) verify(value);
  }

 private:
  struct Value {
    Tensor real;
    Tensor model;
    bool is_view = false;
  };

  std::int64_t below(std::int64_t bound) {
    return std::uniform_int_distribution<std::int64_t>(0, bound - 1)(generator_);
  }
  std::size_t index_below(std::size_t bound) {
    return static_cast<std::size_t>(below(static_cast<std::int64_t>(bound)));
  }
  std::int64_t pick(const std::vector<std::int64_t>& choices) {
    return choices[index_below(choices.size())];
  }
  /// Mostly a recent one, so that chains form.
  std::size_t any_index() {
    return below(3) > 0 ? live_.size() - 1 - index_below(std::min<std::size_t>(live_.size(), 2))
                        : index_below(live_.size());
  }

  Shape random_shape() {
    Shape shape;
    for (std::int64_t rank = below(4); rank > 0; --rank)
      shape.push_back(pick({1, 2, 2, 3, 4, 4, 6}));
    shape.push_back(pick({1, 2, 4, 6, 12, 17, 36}));
    return shape;
  }

  Value input(const Shape& shape) {
    const DType dtype = below(4) == 0 ? DType::int64 : DType::int32;
    return {real_.random(shape, dtype), model_.random(shape, dtype)};
  }
  void add_input(const Shape& shape) { live_.push_back(input(shape)); }

  /// A live value that broadcasts to `shape` if there is one, else a new input.
  Value partner(const Shape& shape, bool exactly = false) {
    for (int tries = 0; tries < 6; ++tries) {
      const Value& value = live_[index_below(live_.size())];
      const Shape other = value.real.shape();
      bool fits = other.size() <= shape.size();
      for (std::size_t back = 1; fits && back <= other.size(); ++back) {
        fits = other[other.size() - back] == 1 ||
               other[other.size() - back] == shape[shape.size() - back];
      }
      if (exactly ? other == shape : fits) return value;
    }
    return input(shape);
  }

  void apply(const Value& a, const Value& b, const std::function<Tensor(Tensor, Tensor)>& op,
             bool is_view = false) {
    Value result{op(a.real, b.real), op(a.model, b.model), is_view};
    if (result.real.size() <= 4000) live_.push_back(std::move(result));
  }
  void view(const Value& a, const std::function<Tensor(Tensor)>& op) {
    apply(a, a, [&](Tensor x, const Tensor&) { return op(std::move(x)); }, true);
  }

  std::vector<Slice> random_slices(const Shape& shape) {
    std::vector<Slice> slices(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (below(2) == 0)
        slices[axis] = {below(shape[axis]), std::nullopt, pick({1, 1, 1, 2, -1, -2})};
    }
    return slices;
  }

  Shape regrouped(std::int64_t count) {
    Shape shape;
    for (std::int64_t rank = below(4); rank > 0; --rank) {
      shape.push_back(std::gcd(count, pick({1, 2, 3, 4, 6, 12, 17})));
      count /= shape.back();
    }
    shape.push_back(count);
    return shape;
  }

  void reshaping_step(const Value& a, std::int64_t axis) {
    const Shape shape = a.real.shape();
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, generator_);
    const Shape target = regrouped(a.real.size());
    const std::vector<Slice> slices = random_slices(shape);
    switch (below(6)) {
      case 0: return view(a, [&](Tensor x) { return permute_dims(std::move(x), order); });
      case 1: return view(a, [&](Tensor x) { return slice(std::move(x), slices); });
      case 2: return view(a, [&](Tensor x) { return flip(std::move(x), axis); });
      case 3:
        return view(a, [&](Tensor x) {
          return broadcast_to(reshape(std::move(x), {-1, 1}), {a.real.size(), 2});
        });
      default: return view(a, [&](Tensor x) { return reshape(std::move(x), target); });
    }
  }

  void indexing_step(const Value& a, std::int64_t axis) {
    const Shape shape = a.real.shape();
    const std::int64_t extent = shape[static_cast<std::size_t>(axis)];
    const std::vector<Slice> slices = random_slices(shape);
    const auto parts = static_cast<std::size_t>(pick({2, 2, 3, 6}));
    using T = const Tensor&;
    switch (below(4)) {
      case 0:
        return apply(a, partner(shape, true), [&](T x, T y) {
          Tensors all(parts, x);
          all[1] = y;
          return concat(all, axis);
        });
      case 1:
        return apply(a, partner(slice(a.model, slices).shape()),
                     [&](T x, T y) { return slice_update(x, y, slices); });
      case 2:
        return apply(a, partner({pick({1, 4, 17})}),
                     [&](T x, T y) { return take(x, y % (2 * extent) - extent, axis); });
      default:
        return apply(a, partner(shape, true),
                     [&](T x, T y) { return take_along_axis(x, y % extent, axis); });
    }
  }

  void reducing_step(const Value& a, std::int64_t axis) {
    Dims axes{axis};
    if (axis > 0 && below(3) == 0) axes.push_back(below(axis));
    const KeepDims keep = below(3) > 0 || axes.size() == a.real.ndim() ? keepdims : KeepDims::no;
    const std::int64_t kind = below(4);
    apply(a, a, [&](const Tensor& x, const Tensor&) {
      return kind == 0   ? max(x, axes, keep)
             : kind == 1 ? argmin(x, axis, keepdims)
                         : sum(x, axes, keep);
    });
  }

  /// Overwrites one or two tensors, or a window of them, by an update or through a view.
  void writing_step() {
    std::vector<Assignment> assignments;
    std::vector<std::pair<std::size_t, Tensor>> models;
    for (const std::size_t i : {index_below(live_.size()), index_below(live_.size())}) {
      Value& destination = live_[i];
      if (destination.is_view || (!models.empty() && models[0].first == i)) continue;
      const Value value = partner(destination.real.shape(), true);
      if (value.real.dtype() != destination.real.dtype()) continue;
      const std::vector<Slice> slices = random_slices(destination.real.shape());
      const std::int64_t kind = below(5);
      if (kind == 4) {
        assignments.emplace_back(slice(flip(destination.real), slices),
                                 slice(value.real, slices) + 1);
        models.emplace_back(
            i, flip(slice_update(flip(destination.model), slice(value.model, slices) + 1, slices)));
        continue;
      }
      const auto make = [&](const Tensor& old, const Tensor& other) {
        if (kind == 0) return slice_update(old, slice(other, slices), slices);
        return kind == 1 ? flip(old) + other : kind == 2 ? old * 3 - other : other;
      };
      assignments.emplace_back(destination.real, make(destination.real, value.real));
      models.emplace_back(i, make(destination.model, value.model));
    }
    real_.engine.eval_into(assignments);
    for (auto& [i, model] : models) live_[i].model = model;
  }

  void step() {
    const std::size_t chosen = any_index();
    const Value a = live_[chosen];
    const std::int64_t axis = below(static_cast<std::int64_t>(a.real.ndim()));
    const std::int64_t scalar = below(9) - 4;
    using T = const Tensor&;
    switch (below(16)) {
      case 0: verify(a); break;
      case 1: writing_step(); break;
      case 2: add_input(below(2) == 0 ? a.real.shape() : random_shape()); break;
      case 3:
      case 4: indexing_step(a, axis); break;
      case 5:
      case 6: reducing_step(a, axis); break;
      case 7:
      case 8:
      case 9:
      case 10: reshaping_step(a, axis); break;
      case 11: apply(a, a, [&](T x, T) { return x * scalar + 1; }); break;
      case 12:
        apply(a, partner(a.real.shape()), [&](T x, T y) { return where(x > y, x, y ^ scalar); });
        break;
      default: apply(a, partner(a.real.shape()), [](T x, T y) { return x - y; });
    }
    if (live_.size() > 1 && chosen + 1 < live_.size() && below(2) == 0)
      live_.erase(live_.begin() + static_cast<std::ptrdiff_t>(chosen));
  }

  void verify(const Value& value) {
    const std::string plan = real_.engine.explain({value.real});
    EXPECT_TRUE(agree(read(value.real), interpret({value.model})[0])) << plan;
  }

  Inputs real_;
  Inputs model_;
  std::mt19937 generator_;
  std::vector<Value> live_;
};

TEST_P(OnEveryBackend, RandomProgramsMatchTheInterpreter) {
  const char* asked = std::getenv("KFUSE_TEST_PROGRAMS");
  const auto count = static_cast<unsigned>(asked != nullptr ? std::stoul(asked)
                                           : on_gpu()       ? 25
                                                            : 120);
  const Engine oracle = make_engine(Machine::host, FusionConfig{}.with_max_pending_ops(INT64_MAX));
  // One engine runs them all, so that two programs which wrongly share a cache key would show.
  for (unsigned i = 0; i < count && !HasFailure(); ++i) {
    const unsigned seed = 4 * i + static_cast<unsigned>(GetParam());
    SCOPED_TRACE("seed " + std::to_string(seed));
    EXPECT_NO_THROW(RandomProgram(engine, oracle, seed).run());
  }
  EXPECT_EQ(oracle.stats().kernel_launches, 0);
}

TEST_F(OnTheHost, RandomProgramsAreRightOnAnExecutor) {
  int calls = 0;
  add_executor(engine, replaying_executor("replay", &calls));
  engine.set_selection({Strategy::prefer, "replay", {"replay", "cpu"}});
  calls = 0;
  const Engine oracle = make_engine(Machine::host, FusionConfig{}.with_max_pending_ops(INT64_MAX));
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    EXPECT_NO_THROW(RandomProgram(engine, oracle, seed).run());
  }
  EXPECT_GT(calls, 400);
}

}  // namespace
}  // namespace kfuse::test
