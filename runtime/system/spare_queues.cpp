#include "runtime/system/spare_queues.hpp"

#include <algorithm>

namespace kfuse::runtime {

SpareQueues::Lease::Lease(SpareQueues& pool, Device device)
    : pool_(pool), backend_(pool.devices_.open(device)) {
  {
    const std::lock_guard lock(pool.mutex_);
    const auto found = std::ranges::find_if(pool.idle_, [&](const auto& each) {
      return each.first == device && each.second->try_clear_fault();
    });
    if (found != pool.idle_.end()) held_.splice(held_.end(), pool.idle_, found);
  }
  if (held_.empty()) held_.emplace_back(device, backend_.make_queue());
}

SpareQueues::Lease::~Lease() {
  const std::lock_guard lock(pool_.mutex_);
  pool_.idle_.splice(pool_.idle_.begin(), held_);
}

}  // namespace kfuse::runtime
