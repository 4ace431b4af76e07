#include "runtime/api/calibration.hpp"

#include "runtime/lazy/engine_state.hpp"
#include "runtime/lazy/handles.hpp"

#include <kfuse/ops.hpp>

#include <chrono>

namespace kfuse::runtime {
namespace {

constexpr std::int64_t fewest_elements = 1 << 10;
constexpr std::int64_t most_elements = 1 << 24;
constexpr double long_enough_seconds = 1e-3;
constexpr std::int64_t multiply_adds = 48;

bool can_calibrate(const Place& place) {
  const auto& executor = place.executor;
  if (!executor) return place.why_unavailable.empty();
  const StepOps needed{{{"add"}, {"multiply"}}};
  return why_unsupported(*executor, needed).empty();
}

class Bench {
 public:
  Bench(const Place& place, EngineOptions options)
      : place_(place),
        engine_(FusionConfig{}
                    .with_max_fusion_ops(2 * multiply_adds)
                    .with_max_pending_ops(4 * multiply_adds),
                std::move(options)) {
    if (place.executor) Handles::state(engine_).selector.send_all_to(place);
  }

  DeviceScore run() {
    DeviceScore score{place_.name};
    const Tensor one = filled(1);
    score.launch_seconds = seconds([&] { engine_.eval(one + one); }, 8);
    score.gb_per_second =
        12e-9 * elements_per_second(score.launch_seconds, [&](std::int64_t count) {
          return [this, x = filled(count), y = filled(count)] { engine_.eval(x + y); };
        });
    score.gflop_per_second =
        2e-9 * multiply_adds * elements_per_second(score.launch_seconds, [&](std::int64_t count) {
          return [this, x = filled(count)] {
            Tensor y = x;
            for (int i = 0; i < multiply_adds; ++i) y = std::move(y) * x + x;
            engine_.eval(y);
          };
        });
    if (place_.device == Device::cpu()) return score;
    const auto round_trip = [&](std::int64_t count) {
      return [this, values = std::vector<float>(static_cast<std::size_t>(count), 1)]() mutable {
        engine_.tensor(values).read(values.data(), values.size() * sizeof(float));
      };
    };
    const double overhead = seconds(round_trip(1), 8);
    score.copy_seconds = overhead / 2;
    score.copy_gb_per_second = 8e-9 * elements_per_second(overhead, round_trip);
    return score;
  }

 private:
  Tensor filled(std::int64_t count) {
    Tensor x = engine_.full({count}, 0.5);
    engine_.eval(x);
    return x;
  }

  /// The least of three turns, after one that compiles.
  double seconds(const std::function<void()>& call, int calls = 1) {
    double least = std::numeric_limits<double>::infinity();
    for (int turn = 0; turn < 4; ++turn) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < calls; ++i) call();
      engine_.synchronize();
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      if (turn > 0) least = std::min(least, taken.count() / calls);
    }
    return least;
  }

  /// The size grows until the overhead is small beside it, so a slow device is not kept for long.
  double elements_per_second(double overhead,
                             const std::function<std::function<void()>(std::int64_t)>& make_call) {
    for (std::int64_t count = fewest_elements;; count *= 4) {
      const double taken = seconds(make_call(count));
      if (count == most_elements || taken > long_enough_seconds + 4 * overhead)
        return static_cast<double>(count) / std::max(taken - overhead, taken / 4);
    }
  }

  const Place& place_;
  const Engine engine_;
};

}  // namespace

std::optional<DeviceScore> calibrate(const Place& place, EngineOptions options) {
  if (!can_calibrate(place)) return std::nullopt;
  options.device = place.device;
  return Bench(place, std::move(options)).run();
}

}  // namespace kfuse::runtime
