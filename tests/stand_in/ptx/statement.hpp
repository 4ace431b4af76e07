#pragma once

// One instruction as it was written, on its way to being an Action.

#include "tests/stand_in/fault.hpp"
#include "tests/stand_in/ptx/program.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace kfuse::stand_in::ptx {

struct Type {
  enum class Kind : std::uint8_t { bits, unsigned_, signed_, float_, bfloat, predicate };

  Kind kind = Kind::bits;
  int width = 0;  ///< Of one of its parts, in bits.
  int parts = 1;

  [[nodiscard]] bool is_signed() const { return kind == Kind::signed_; }
  [[nodiscard]] bool is_float() const { return kind == Kind::float_ || kind == Kind::bfloat; }
  /// The value in the low bits, with its sign or with zeros above it.
  [[nodiscard]] std::uint64_t extended(std::uint64_t x) const {
    const int spare = 64 - width * parts;
    return is_signed() ? static_cast<std::uint64_t>(static_cast<std::int64_t>(x << spare) >> spare)
                       : x << spare >> spare;
  }
};

struct Operand {
  std::vector<Row> rows;    ///< Several for `{a, b}` and `a|b`.
  std::int64_t offset = 0;  ///< Of an address.
};

struct Statement {
  /// Whether it has the modifier. One that nothing takes is unknown.
  bool take(std::string_view modifier) { return std::erase(modifiers, modifier) > 0; }
  /// The position of the one that it has, or -1.
  int take_one_of(std::initializer_list<std::string_view> choices) {
    const auto* found = std::ranges::find_if(choices, [&](auto each) { return take(each); });
    return found == choices.end() ? -1 : static_cast<int>(found - choices.begin());
  }
  [[nodiscard]] Row row(std::size_t operand) const { return operands.at(operand).rows.at(0); }

  std::string name;
  std::vector<std::string> modifiers;
  std::vector<Type> types;
  std::vector<Operand> operands;
};

void for_each_lane(Lanes lanes, const auto& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(static_cast<unsigned>(std::countr_zero(lanes)));
}

/// Sets the first operand to a function of the next `count`, lane by lane.
template <std::size_t count>
Action lanewise(const Statement& statement, auto function) {
  require(statement.operands.size() == count + 1 && statement.operands[0].rows.size() == 1,
          CUDA_ERROR_INVALID_PTX, "it has other operands than are known");
  return [&]<std::size_t... i>(std::index_sequence<i...>) -> Action {
    return [function, to = statement.row(0), from = std::array{statement.row(i + 1)...}](
               Warp& warp, Lanes lanes) {
      Values& result = warp.registers[to];
      const std::array operands = {warp[from[i]].data()...};
      for_each_lane(lanes, [&](unsigned lane) { result[lane] = function(operands[i][lane]...); });
    };
  }(std::make_index_sequence<count>());
}

/// Each gives null for an instruction that is not its own.
Action integer_action(Statement& statement);
Action float_action(Statement& statement);
Action conversion_action(Statement& statement);
Action movement_action(Statement& statement);

}  // namespace kfuse::stand_in::ptx
