#pragma once

// What is known of the bad indices that some memory's contents rest on.

#include "ir/kernel.hpp"

#include <memory>
#include <mutex>
#include <vector>

namespace kfuse::jit {

/// What some kernels' checks of their indices find. It is open while they may still be running.
/// Thread-safe.
class Checks {
 public:
  explicit Checks(const ir::IndexFault& found) : found_(found) {}
  /// The kernels write to `report`, which must last until `close`.
  explicit Checks(ir::IndexFault* report) : report_(report) {}

  /// So far.
  [[nodiscard]] ir::IndexFault found() const;
  [[nodiscard]] bool is_open() const;
  /// Once the kernels have finished. Clears the report for the next ones.
  ir::IndexFault close();

 private:
  mutable std::mutex mutex_;
  ir::IndexFault* report_ = nullptr;
  ir::IndexFault found_;
};

/// The checks that a value rests on, but for those that are known to have passed.
class Failure {
 public:
  Failure() = default;
  explicit Failure(const ir::IndexFault& fault);
  explicit Failure(std::shared_ptr<const Checks> checks);

  [[nodiscard]] bool is_possible() const { return checks_ != nullptr && is_any_left(); }
  /// Whether `found` is final only after a wait for the value.
  [[nodiscard]] bool is_open() const;
  [[nodiscard]] ir::IndexFault found() const;
  void add(const Failure& other);

 private:
  using List = std::vector<std::shared_ptr<const Checks>>;

  [[nodiscard]] bool is_any_left() const;

  std::shared_ptr<const List> checks_;
};

}  // namespace kfuse::jit
