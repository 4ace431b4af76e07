// What the host spends around the kernels: replaying against recording, planning as a program
// grows, and an in-place write as the engine fills with other things. Each figure is a ratio from
// one run.

#include "bench/method.hpp"

#include <benchmark/benchmark.h>

#include <deque>

namespace kfuse::bench {
namespace {

/// Times the two in turns, and reports the first's time over the second's.
void compare(benchmark::State& state, int calls, const auto& first, const auto& second) {
  first();
  second();
  std::vector<double> first_us;
  std::vector<double> second_us;
  for ([[maybe_unused]] auto turn : state) {
    first_us.push_back(time_calls(calls, first, [] {}));
    second_us.push_back(time_calls(calls, second, [] {}));
    state.SetIterationTime(second_us.back() * 1e-6);
  }
  state.counters["first_us"] = median(first_us);
  state.counters["second_us"] = median(second_us);
  state.counters["ratio"] = median(first_us) / median(second_us);
}

Tensor filled(const Engine& engine, const Shape& shape) {
  Tensor x = engine.full(shape, 0.5);
  engine.eval(x);
  return x;
}

/// As in race/calls.py.
Tensors two_hundred_ops(const Tensors& in) {
  Tensor x = in[0];
  for (int block = 0; block < 20; ++block) {
    const Tensor y = layer_norm(x * in[1] + 0.5, in[1], in[2]);
    x = tanh(y - mean(y, 0, keepdims)) * 0.25 + relu(x) * 0.75;
  }
  return {x};
}

void record_over_replay(benchmark::State& state) {
  const Engine engine;
  const Tensors inputs = {filled(engine, {4, 16}), filled(engine, {16}), filled(engine, {16})};
  const Program program(engine, inputs, two_hundred_ops);
  compare(
      state, 200, [&] { engine.eval(two_hundred_ops(inputs)); },
      [&] { std::ignore = program.run(inputs); });
}

Tensors rnn_and_gradient(const Engine& engine, int steps) {
  const Tensor w = filled(engine, {8, 8});
  const Tensor inputs = filled(engine, {steps, 8});
  Tensors states = {filled(engine, {8})};
  for (int t = 0; t < steps; ++t)
    states.push_back(tanh(sum(w * states.back(), 1) + reshape(slice(inputs, {{t, t + 1}}), {8})));
  Tensor upstream = states.back() * 2;
  Tensor gradient = w * 0;
  for (auto state = states.rbegin(); state + 1 != states.rend(); ++state) {
    const Tensor delta = expand_dims(upstream * (1 - *state * *state), 1);
    gradient = gradient + delta * state[1];
    upstream = sum(w * delta, 0);
  }
  return {gradient, upstream};
}

Tensors one_value_with_users(const Engine& engine, int users) {
  const Tensor shared = exp(filled(engine, {8, 8}));
  Tensors results;
  for (int i = 0; i < users; ++i) results.push_back(i % 2 == 0 ? shared * i : sum(shared + i, 1));
  return results;
}

Tensors concat_of_pieces(const Engine& engine, int count) {
  const Tensor x = filled(engine, {4, 8});
  Tensors pieces;
  for (int i = 0; i < count; ++i)
    pieces.push_back(i % 2 == 0 ? x * i : filled(engine, {i + 1, 8}) + 1);
  return {concat(pieces, 0)};
}

constexpr int ops_per_stencil_step = 6;

Tensors stencil(const Engine& engine, int steps) {
  Tensor u = filled(engine, {64, 64});
  const Slice inner{1, -1};
  const Slice low{0, -2};
  const Slice high{.start = 2};
  for (int t = 0; t < steps; ++t) {
    const auto at = [&](const Slice& rows, const Slice& columns) {
      return slice(u, {rows, columns});
    };
    u = slice_update(
        u, {inner, inner},
        (at(low, inner) + at(high, inner) + at(inner, low) + at(inner, high) + at(inner, inner)) *
            0.2);
  }
  return {u};
}

Tensors plain_chain(const Engine& engine, int steps) {
  Tensor u = filled(engine, {64, 64});
  for (int i = 0; i < steps * ops_per_stencil_step; ++i) u = i % 2 == 0 ? u * 0.5 : u + 1;
  return {u};
}

using Maker = Tensors (*)(const Engine&, int);

/// `workloads` plans afresh, and runs nothing.
void planning(benchmark::State& state, Maker first, int first_size, Maker second, int second_size) {
  const Engine engine(FusionConfig{}.with_max_pending_ops(INT64_MAX));
  const Tensors a = first(engine, first_size);
  const Tensors b = second(engine, second_size);
  compare(
      state, 1, [&] { std::ignore = engine.workloads(a); },
      [&] { std::ignore = engine.workloads(b); });
}

/// `clutter` gives the first engine something else to hold.
void writing(benchmark::State& state, Tensors (*clutter)(const Engine&)) {
  const std::array<Engine, 2> engines;
  const Tensors others = clutter(engines[0]);
  std::array xs = {filled(engines[0], {1024}), filled(engines[1], {1024})};
  const auto write = [&](std::size_t i) { engines[i].eval_into(xs[i], xs[i] * 0.5 + 1); };
  compare(state, 200, [&] { write(0); }, [&] { write(1); });
}

Tensors many_views(const Engine& engine) {
  const Tensor base = filled(engine, {100'000, 4});
  Tensors views;
  for (int i = 0; i < 100'000; ++i)
    views.push_back(i % 2 == 0 ? slice(base, {{i, i + 1}}) : flip(filled(engine, {4}), 0));
  return views;
}

Tensors dropped_contexts(const Engine& engine) {
  std::deque<Context> contexts;
  for (int i = 0; i < 10'000; ++i) contexts.push_back(engine.make_context());
  return {};
}

}  // namespace

void add_host_time_benchmarks() {
  const auto add = [](const std::string& name, auto... arguments) {
    benchmark::RegisterBenchmark(("host/" + name).c_str(), arguments...)
        ->UseManualTime()
        ->Iterations(7)
        ->Unit(benchmark::kMicrosecond);
  };
  add("record_over_replay", record_over_replay);
  add("plan/rnn_2000_over_200", planning, rnn_and_gradient, 2000, rnn_and_gradient, 200);
  add("plan/users_5000_over_500", planning, one_value_with_users, 5000, one_value_with_users, 500);
  add("plan/concat_3000_over_300", planning, concat_of_pieces, 3000, concat_of_pieces, 300);
  add("plan/stencil_over_chain_100", planning, stencil, 100, plain_chain, 100);
  add("plan/stencil_over_chain_1000", planning, stencil, 1000, plain_chain, 1000);
  add("write/beside_views_over_alone", writing, many_views);
  add("write/after_contexts_over_alone", writing, dropped_contexts);
}

}  // namespace kfuse::bench
