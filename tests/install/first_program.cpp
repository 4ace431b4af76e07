// The program that the public surface was designed around, with its promises checked.

#include <kfuse/kfuse.hpp>

#include <algorithm>
#include <iostream>

namespace {

int failures = 0;

void expect(bool holds, const char* promise) {
  if (!holds) std::cerr << "broken promise: " << promise << '\n';
  failures += holds ? 0 : 1;
}

void run() {
  // NOLINTBEGIN(misc-const-correctness): written as a user would write it.
  kfuse::Engine engine(kfuse::FusionConfig{}.with_cache_size(256));
  std::vector<float> data(std::size_t{64} * 1000, 0.5F);
  kfuse::Tensor x = engine.tensor(data, {64, 1000});
  data[0] = 100;
  kfuse::Tensor e = exp(x - max(x, {-1}, kfuse::keepdims));
  kfuse::Tensor y = e / sum(e, {-1}, kfuse::keepdims);
  std::string plan = engine.explain({y});
  expect(engine.stats().kernel_launches == 0, "nothing has run yet");
  std::vector<float> out = y.to_vector<float>();
  kfuse::FusionStatsSnapshot stats = engine.stats();
  engine.set_config(kfuse::FusionConfig::disabled());
  // NOLINTEND(misc-const-correctness)

  expect(plan.starts_with("5 ops in 1 kernel\n"), "one kernel");
  expect(plan.find("pattern \"softmax\"") != std::string::npos, "pattern \"softmax\"");
  expect(std::ranges::count(out, 0.001F) == 64000, "the softmax of a copy of the data");
  expect(stats.fused_executions == 5 && stats.kernel_launches_saved == 4 && stats.cache_misses == 1,
         "5 ops fused, 4 launches saved, 1 miss");
  expect((x + 1).is_evaluated(), "each op runs at once");
  try {
    std::ignore = x + engine.tensor(std::vector<float>(64));
    expect(false, "shapes that do not broadcast throw");
  } catch (const kfuse::Error& error) {
    expect(error.code() == kfuse::ErrorCode::invalid_shape,
           "an Error crosses the library's edge with its code");
  }
}

}  // namespace

int main() {
  try {
    run();
  } catch (const std::exception& error) {
    expect(false, error.what());
  }
  return failures;
}
