#include "jit/failure.hpp"

#include <algorithm>
#include <utility>

namespace kfuse::jit {
namespace {

bool may_fail(const std::shared_ptr<const Checks>& checks) {
  return checks->is_open() || checks->found().raised != 0;
}

}  // namespace

ir::IndexFault Checks::found() const {
  const std::lock_guard lock(mutex_);
  return report_ != nullptr ? *report_ : found_;
}

bool Checks::is_open() const {
  const std::lock_guard lock(mutex_);
  return report_ != nullptr;
}

ir::IndexFault Checks::close() {
  const std::lock_guard lock(mutex_);
  return found_ = std::exchange(*std::exchange(report_, nullptr), {});
}

Failure::Failure(const ir::IndexFault& fault)
    : Failure(fault.raised != 0 ? std::make_shared<const Checks>(fault) : nullptr) {}

Failure::Failure(std::shared_ptr<const Checks> checks)
    : checks_(checks ? std::make_shared<const List>(List{std::move(checks)}) : nullptr) {}

bool Failure::is_any_left() const { return std::ranges::any_of(*checks_, may_fail); }

bool Failure::is_open() const { return checks_ && std::ranges::any_of(*checks_, &Checks::is_open); }

ir::IndexFault Failure::found() const {
  if (!checks_) return {};
  for (const auto& checks : *checks_) {
    if (const ir::IndexFault fault = checks->found(); fault.raised != 0) return fault;
  }
  return {};
}

void Failure::add(const Failure& other) {
  if (checks_ == other.checks_ || !other.is_possible()) return;
  if (!checks_) {
    checks_ = other.checks_;
    return;
  }
  if (!is_open() && found().raised != 0) return;
  List both;
  for (const List* list : {checks_.get(), other.checks_.get()}) {
    for (const auto& checks : *list) {
      if (may_fail(checks) && std::ranges::count(both, checks) == 0) both.push_back(checks);
    }
  }
  if (both != *checks_) checks_ = std::make_shared<const List>(std::move(both));
}

}  // namespace kfuse::jit
