#pragma once

#include <kfuse/launch_record.hpp>

#include <cstdint>
#include <vector>

namespace kfuse::jit::cuda {

struct DeviceState;

/// On the default stream, which it waits for.
DevicePeak measure_peak(DeviceState& device);

/// What a warp of an instrumented kernel records. Only the clocks of one SM can be compared.
struct WarpSpan {
  std::int64_t sm;
  std::int64_t start;
  std::int64_t end;
};

/// Adds up launches, as Nsight's achieved occupancy does: warps resident per cycle in which an SM
/// had any.
class Residence {
 public:
  void add_launch(std::vector<WarpSpan> spans);
  [[nodiscard]] double mean_warps() const { return warp_cycles_ / active_cycles_; }

 private:
  double warp_cycles_ = 0;
  double active_cycles_ = 0;
};

}  // namespace kfuse::jit::cuda
