#include "ir/pressure.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace kfuse::ir {
namespace {

using Item = Dependencies::Item;

class Sequencer {
 public:
  explicit Sequencer(const Dependencies& items) : items_(items), states_(items.size()) {
    for (Item item = 0; item < items.size(); ++item) {
      states_[item].missing = items.operands(item).size();
      for (const Item operand : items.operands(item)) states_[operand].users.push_back(item);
    }
    for (Item item = 0; item < items.size(); ++item) {
      State& state = states_[item];
      state.uses_left = state.users.size();
      for (int held = 0; const Item operand : hungriest_first(items.operands(item)))
        state.hunger = std::max(state.hunger, hunger_of(operand) + held++);
    }
  }

  Sequence run() && {
    Sequence roots;
    for (Item item = 0; item < items_.size(); ++item) {
      if (states_[item].users.empty()) roots.push_back(item);
    }
    const Sequence sorted = hungriest_first(roots);
    for (Sequence wanted(sorted.rbegin(), sorted.rend()); !wanted.empty();) {
      const Item item = wanted.back();
      if (states_[item].missing == 0) {
        wanted.pop_back();
        take(item);
        continue;
      }
      const Sequence operands = hungriest_first(items_.operands(item));
      wanted.insert(wanted.end(), operands.rbegin(), operands.rend());
    }
    return std::move(order_);
  }

 private:
  struct State {
    Sequence users;
    std::size_t missing = 0;  ///< Operands that have not been taken.
    std::size_t uses_left = 0;
    int hunger = 1;  ///< The most values that are live while it is computed.
    bool is_taken = false;
  };

  /// A value with several users is live whatever the order of any one's operands.
  [[nodiscard]] int hunger_of(Item item) const {
    return states_[item].users.size() > 1 ? 0 : states_[item].hunger;
  }

  [[nodiscard]] Sequence hungriest_first(std::span<const Item> some) const {
    Sequence sorted(some.begin(), some.end());
    std::ranges::sort(sorted, {}, [&](Item item) { return std::pair(-hunger_of(item), item); });
    return sorted;
  }

  /// Whether it can be taken now, and that leaves no more values live.
  [[nodiscard]] bool is_free(Item item) const {
    const auto ends = [&](Item operand) { return states_[operand].uses_left == 1; };
    return states_[item].missing == 0 &&
           (states_[item].users.empty() || std::ranges::any_of(items_.operands(item), ends));
  }

  /// With all that this makes free.
  void take(Item first) {
    const auto offer_users = [&](Item value) {
      std::ranges::copy_if(states_[value].users, std::back_inserter(free_),
                           [&](Item user) { return !states_[user].is_taken && is_free(user); });
    };
    for (free_ = {first}; !free_.empty();) {
      const Item item = free_.back();
      free_.pop_back();
      if (std::exchange(states_[item].is_taken, true)) continue;
      order_.push_back(item);
      for (const Item user : states_[item].users) --states_[user].missing;
      for (const Item operand : items_.operands(item)) --states_[operand].uses_left;
      offer_users(item);
      for (const Item operand : items_.operands(item)) {
        if (states_[operand].uses_left == 1) offer_users(operand);
      }
    }
  }

  const Dependencies& items_;
  std::vector<State> states_;
  Sequence free_;
  Sequence order_;
};

}  // namespace

void Dependencies::add_use(Item operand) {
  constexpr std::size_t most_compared = 4;  // A concat may have thousands.
  const std::span known = operands(size() - 1);
  if (std::ranges::count(known.last(std::min(known.size(), most_compared)), operand) > 0) return;
  operands_.push_back(operand);
  ++ends_.back();
}

std::vector<int> count_live(const Dependencies& items, const Sequence& order) {
  std::vector<int> counts(order.size() + 1);
  std::vector<bool> is_live(items.size());
  for (std::size_t place = order.size(); place-- > 0;) {
    counts[place] = counts[place + 1] - (is_live[order[place]] ? 1 : 0);
    for (const Item operand : items.operands(order[place])) {
      counts[place] += is_live[operand] ? 0 : 1;
      is_live[operand] = true;
    }
  }
  return counts;
}

Sequence order_for_few_live(const Dependencies& items, double share) {
  Sequence given(items.size());
  std::iota(given.begin(), given.end(), 0);
  const double most = share * std::ranges::max(count_live(items, given));
  if (most <= 2) return given;
  const Sequence other = Sequencer(items).run();
  return std::ranges::max(count_live(items, other)) < most ? other : given;
}

}  // namespace kfuse::ir
