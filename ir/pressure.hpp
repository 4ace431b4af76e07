#pragma once

// Orders work so that few values are live at once: in registers within a kernel, and in memory
// where one kernel ends and the next begins.

#include <cstdint>
#include <span>
#include <vector>

namespace kfuse::ir {

/// Items, numbered from 0, that each use the values of some earlier ones.
class Dependencies {
 public:
  using Item = std::uint32_t;

  void add_item() { ends_.push_back(operands_.size()); }
  /// To the last item. A second use of one value counts for nothing.
  void add_use(Item operand);

  [[nodiscard]] Item size() const { return static_cast<Item>(ends_.size() - 1); }
  [[nodiscard]] std::span<const Item> operands(Item item) const {
    return std::span(operands_).subspan(ends_[item], ends_[item + 1] - ends_[item]);
  }

 private:
  std::vector<Item> operands_;
  std::vector<std::size_t> ends_ = {0};
};

using Sequence = std::vector<Dependencies::Item>;

/// For each place in `order`, and for its end: the values from before there that are yet to be
/// used.
std::vector<int> count_live(const Dependencies& items, const Sequence& order);

/// The items as they are, unless another order brings the most that are live at once below `share`
/// of what it is. That takes the hungrier operand first, as Sethi and Ullman do, and takes any item
/// that ends a value's life as soon as it can.
///   before:  a = f(x);  b = g(x);  c = h(x);  d = b + c;  e = a + d
///   after:   b = g(x);  c = h(x);  d = b + c;  a = f(x);  e = a + d
Sequence order_for_few_live(const Dependencies& items, double share = 1);

}  // namespace kfuse::ir
