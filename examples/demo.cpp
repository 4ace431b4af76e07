// Runs a few expressions with fusion off and on, and checks them against plain float64 loops.

#include <kfuse/kfuse.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

namespace {

using kfuse::keepdims;
using kfuse::Tensor;
using Row = std::vector<double>;

constexpr std::size_t rows = 1024;
constexpr std::size_t columns = 1024;

struct Demo {
  const char* name;
  std::function<Tensor(const Tensor& x, const Tensor& y)> record;
  std::function<Row(Row x, const Row& y)> exact;
};

Row each(Row x, const Row& y, const std::function<double(double, double)>& function) {
  std::ranges::transform(x, y, x.begin(), function);
  return x;
}

double total(const Row& row) { return std::accumulate(row.begin(), row.end(), 0.0); }

std::vector<Demo> demos() {
  return {
      {"relu(x*y + y)*0.5 - x",
       [](const Tensor& x, const Tensor& y) { return relu(x * y + y) * 0.5 - x; },
       [](const Row& x, const Row& y) {
         return each(x, y, [](double a, double b) { return std::max(a * b + b, 0.0) * 0.5 - a; });
       }},
      {"silu(x) * y", [](const Tensor& x, const Tensor& y) { return silu(x) * y; },
       [](const Row& x, const Row& y) {
         return each(x, y, [](double a, double b) { return a / (1 + std::exp(-a)) * b; });
       }},
      {"softmax(x/8 + y), spelled out",
       [](const Tensor& x, const Tensor& y) {
         const Tensor scores = x * 0.125 + y;
         const Tensor e = exp(scores - max(scores, -1, keepdims));
         return e / sum(e, -1, keepdims);
       },
       [](const Row& x, const Row& y) {
         const Row e = each(x, y, [](double a, double b) { return std::exp(a / 8 + b); });
         return each(e, e, [sum = total(e)](double a, double) { return a / sum; });
       }},
      {"layernorm(x + y), spelled out",
       [](const Tensor& x, const Tensor& y) {
         const Tensor joined = x + y;
         const Tensor centred = joined - mean(joined, -1, keepdims);
         return centred * rsqrt(mean(centred * centred, -1, keepdims) + 1e-5);
       },
       [](const Row& x, const Row& y) {
         const Row centred = each(
             x, y,
             [mean = (total(x) + total(y)) / columns](double a, double b) { return a + b - mean; });
         const double variance = total(each(centred, centred, std::multiplies{})) / columns;
         return each(centred, centred,
                     [&](double a, double) { return a / std::sqrt(variance + 1e-5); });
       }},
  };
}

double largest_error(const Demo& demo, const std::vector<float>& x, const std::vector<float>& y,
                     const std::vector<float>& result) {
  double largest = 0;
  for (std::size_t start = 0; start < result.size(); start += columns) {
    const auto row_of = [&](const std::vector<float>& all) {
      return Row(&all[start], &all[start] + columns);
    };
    for (const double error :
         each(demo.exact(row_of(x), row_of(y)), row_of(result), std::minus{})) {
      if (std::isnan(error) || std::abs(error) > largest) largest = std::abs(error);
    }
  }
  return largest;
}

/// The median microseconds with fusion off and on. The two take turns, since machines drift.
std::array<double, 2> time_off_and_on(const kfuse::Engine& engine,
                                      const std::function<Tensor()>& record) {
  std::array<std::vector<double>, 2> times;
  for (int turn = 0; turn < 102; ++turn) {
    const bool on = turn % 2 == 1;
    engine.set_config(kfuse::FusionConfig{}.with_enabled(on));
    const auto start = std::chrono::steady_clock::now();
    engine.eval({record()});
    times[on ? 1 : 0].push_back(
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
            .count());
  }
  for (std::vector<double>& list : times) std::ranges::sort(list);
  return {times[0][times[0].size() / 2], times[1][times[1].size() / 2]};
}

bool run_demos() {
  const kfuse::Engine engine;
  std::mt19937 generator(1);
  std::normal_distribution<float> normal;
  std::vector<float> x_values(rows * columns);
  std::vector<float> y_values(rows * columns);
  for (std::vector<float>* values : {&x_values, &y_values})
    std::ranges::generate(*values, [&] { return normal(generator); });
  const Tensor x = engine.tensor(x_values, {rows, columns});
  const Tensor y = engine.tensor(y_values, {rows, columns});

  fmt::print("x and y are float32 [{}, {}]. Times are in microseconds.\n\n", rows, columns);
  fmt::print("{:<31}{:>4}{:>9}{:>12}{:>11}{:>9}{:>18}\n", "expression", "ops", "kernels",
             "fusion off", "fusion on", "speedup", "error vs float64");
  bool accurate = true;
  for (const Demo& demo : demos()) {
    const kfuse::FusionStatsSnapshot before = engine.stats();
    const std::vector<float> result = demo.record(x, y).to_vector<float>();
    const kfuse::FusionStatsSnapshot after = engine.stats();
    const double error = largest_error(demo, x_values, y_values, result);
    const auto [off, on] = time_off_and_on(engine, [&] { return demo.record(x, y); });
    fmt::print("{:<31}{:>4}{:>9}{:>12.0f}{:>11.0f}{:>8.1f}x{:>18.1e}\n", demo.name,
               after.operations_recorded - before.operations_recorded,
               after.kernel_launches - before.kernel_launches, off, on, off / on, error);
    accurate = accurate && error < 1e-5;
  }
  fmt::print("\nThe plan for the softmax:\n\n{}", engine.explain({demos()[2].record(x, y)}));
  fmt::print("\nStats for all of the above, fused and unfused:\n\n{}", engine.stats().to_string());
  return accurate;
}

}  // namespace

int main() {
  try {
    if (run_demos()) return 0;
    std::fputs("demo: a result is more than 1e-5 from float64\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "demo: %s\n", error.what());
  }
  return 1;
}
