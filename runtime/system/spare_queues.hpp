#pragma once

#include "runtime/system/devices.hpp"

#include <list>

namespace kfuse::runtime {

/// A queue, and the device that it is on.
struct Site {
  Device device;
  jit::Backend& backend;
  jit::Queue& queue;
};

/// Queues for work that belongs to no context. Thread-safe.
class SpareQueues {
 public:
  /// Has one to itself while it lives.
  class Lease {
   public:
    Lease(SpareQueues& pool, Device device);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    [[nodiscard]] Site site() const {
      return {held_.front().first, backend_, *held_.front().second};
    }

   private:
    SpareQueues& pool_;
    jit::Backend& backend_;
    std::list<std::pair<Device, std::unique_ptr<jit::Queue>>> held_;
  };

  explicit SpareQueues(Devices& devices) : devices_(devices) {}

 private:
  Devices& devices_;
  std::list<std::pair<Device, std::unique_ptr<jit::Queue>>> idle_;
  cache::ForkSafeMutex mutex_;
};

}  // namespace kfuse::runtime
