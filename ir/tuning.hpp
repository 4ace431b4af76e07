#pragma once

// Departures from the schedule that a back end's heuristics would choose. A scheduler passes each
// choice that is only a guess through here, which is also how the tuner learns what it can try.

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <string_view>

namespace kfuse::ir {

/// In the order that they are tried, since the first ones change what the later ones mean.
enum class Knob : std::uint8_t {
  threads,
  sides,
  lane,
  unrolling,
  streaming,
  depth,
  rows,
  tile,
  team,
  splits,
  algorithm,
};

inline constexpr std::array<std::string_view, 11> knob_names = {
    "threads", "sides", "lane", "unrolling", "streaming", "depth",
    "rows",    "tile",  "team", "splits",    "algorithm"};

class Tuning {
 public:
  using Steps = std::array<std::int8_t, 16>;  ///< By knob.
  static constexpr int most_steps = 3;

  /// Each step doubles it, or halves it.
  [[nodiscard]] std::int64_t scaled(Knob knob, std::int64_t usual) const {
    const int step = consult(knob, true, true);
    return step >= 0 ? usual << step : std::max<std::int64_t>(usual >> -step, usual > 0 ? 1 : 0);
  }
  [[nodiscard]] bool decided(Knob knob, bool usual) const {
    const bool is_free = steps[static_cast<std::size_t>(knob)] == 0;
    const int step = consult(knob, is_free && !usual, is_free && usual);
    return step == 0 ? usual : step > 0;
  }
  /// How many of the choices that rank highest to pass over.
  [[nodiscard]] int skipped(Knob knob) const { return std::max(consult(knob, true, false), 0); }

  /// Whether a scheduler has shown that a step that way would mean something.
  [[nodiscard]] bool can_turn(std::size_t knob, int direction) const {
    return turns_[2 * knob + (direction > 0 ? 1 : 0)];
  }

  /// For a kernel that runs as others, which have copies of its steps.
  void learn_from(const Tuning& part) const { turns_ |= part.turns_; }

  Steps steps{};

 private:
  [[nodiscard]] int consult(Knob knob, bool up, bool down) const {
    const auto place = static_cast<std::size_t>(knob);
    if (down) turns_.set(2 * place);
    if (up) turns_.set(2 * place + 1);
    return steps[place];
  }

  mutable std::bitset<2 * knob_names.size()> turns_;
};

}  // namespace kfuse::ir
