#pragma once

// Whose memory a tensor lies in, and so what it does when that is overwritten. Every change of that
// is one of the functions here. The rest of the runtime only reports events, and runtime/inplace
// acts on the states.
//
//            store                    demote
//     lazy ─────────────► owner ────────────────┐
//       │                                       ▼
//       ├── lend, or store_on_source ───────► guest ──┐ move_out
//       │   of a `contiguous`                         ├──────────► a copy has its value
//       └── place, or store_on_source ──────► view ───┘
//           of any other
//
//   state  when its memory is overwritten           as a destination
//   owner  shows the new contents                   is written; its handle's copies are demoted
//   view   moves out, unless written through        is written, and its base shows that
//   guest  moves out                                gets memory of its own first
//
// A view is also `detached` once a write through it would not reach its base, and is then refused
// as a destination.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

namespace kfuse::runtime {

/// It changes under the mutex of its node's context.
class Aliasing {
 public:
  // Bounds what a loop such as `x = slice(x, ...)` accumulates.
  static constexpr std::size_t max_lineage = 16;

  enum class State : std::uint8_t { owner, view, guest };

  /// How one of a program's results ended, with its identities counted from the program's first.
  struct Outcome {
    State state;
    bool detached;
    std::vector<std::uint64_t> lineage;
  };

  /// A lazy node counts as an owner.
  [[nodiscard]] bool is_owner() const { return state_ == State::owner; }
  [[nodiscard]] bool is_view() const { return state_ == State::view; }
  [[nodiscard]] bool is_guest() const { return state_ == State::guest; }
  [[nodiscard]] bool is_detached() const { return detached_; }
  /// Whether the user took it as a view, wherever it lies.
  [[nodiscard]] bool has_base() const { return !lineage_.empty(); }
  /// Its own identity as a view, after those of the nearest views that it was taken from.
  [[nodiscard]] std::span<const std::uint64_t> lineage() const { return lineage_; }

  /// Makes room, so that `take_view` cannot fail.
  void reserve() { lineage_.reserve(max_lineage); }
  /// For a node that is used again. The room stays.
  void reset() {
    enter(State::owner);
    detached_ = false;
    lineage_.clear();
  }

  /// A view is recorded. `repeats` says that it shows some element twice.
  void take_view(std::uint64_t identity, const Aliasing& base, bool base_has_moved, bool repeats) {
    const std::span kept = base.lineage().last(std::min(base.lineage_.size(), max_lineage - 1));
    lineage_.assign(kept.begin(), kept.end());
    lineage_.push_back(identity);
    detached_ = base.detached_ || repeats || (base.is_view() && base_has_moved);
  }
  /// It is put on its base's memory at once. A view of a guest stays lazy instead, so that the
  /// guest can still move out if it is written through.
  void place() { enter(State::view); }
  /// A kernel has written it to new memory. For a view, that loses any base that can be seen.
  void store(bool base_is_visible) { detached_ |= has_base() && base_is_visible; }
  /// An evaluation leaves it as strides over `source`, perhaps through a `contiguous`.
  void store_on_source(const Aliasing& source, bool through_contiguous) {
    enter(has_base() ? State::view : State::guest);
    detached_ |= has_base() && (through_contiguous || source.detached_ || source.is_guest());
  }
  /// It was assigned to a destination, and shares that memory.
  void lend() { enter(State::guest); }
  /// Another node is to show the memory's new contents. Returns whether this was its owner.
  bool demote() { return state_.exchange(State::guest) == State::owner; }
  /// It is that other node, for a view.
  void succeed(const Aliasing& view) {
    lineage_ = view.lineage_;
    enter(State::view);
  }

  [[nodiscard]] Outcome outcome(std::uint64_t first_identity) const {
    Outcome made{state_, detached_, lineage_};
    for (std::uint64_t& identity : made.lineage) identity -= first_identity;
    return made;
  }
  /// Goes straight to that end, in a replay. `argument` is the one whose memory it lies in, if any.
  void repeat(const Outcome& outcome, std::uint64_t first_identity, const Aliasing* argument,
              bool argument_has_moved) {
    enter(outcome.state);
    if (outcome.lineage.empty()) return;
    if (argument != nullptr) {
      take_view(0, *argument, argument_has_moved, argument->is_guest());
      lineage_.pop_back();
    }
    for (const std::uint64_t identity : outcome.lineage) {
      if (lineage_.size() == max_lineage) lineage_.erase(lineage_.begin());
      lineage_.push_back(first_identity + identity);
    }
    detached_ |= outcome.detached;
  }

 private:
  void enter(State state) { state_.store(state, std::memory_order_relaxed); }

  std::atomic<State> state_ = State::owner;
  bool detached_ = false;
  std::vector<std::uint64_t> lineage_;
};

}  // namespace kfuse::runtime
