#include "runtime/capture/capture.hpp"

namespace kfuse::runtime {

void Capture::announce(const OpCall& call) {
  for (Capture* each = active; each != nullptr; each = each->is_sealed ? nullptr : each->outer) {
    const Switch around(each->is_sealed ? each : each->outer);
    each->note(call);
  }
}

bool Capture::announce(std::span<const Assignment> assignments) {
  for (Capture* each = active; each != nullptr; each = each->outer) {
    const Switch around(each->is_sealed ? each : each->outer);
    each->note(assignments);
    if (each->is_sealed) return true;
  }
  return false;
}

}  // namespace kfuse::runtime
