#include "ir/operation.hpp"
#include "passes/passes.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

namespace kfuse::passes {
namespace {

/// By result: the position of the input that it is to lie in.
std::vector<std::optional<std::size_t>> match(const ir::Function& function,
                                              std::span<const std::size_t> positions) {
  std::vector<ir::Variable> updated(function.values.size());  // What each is, before its updates.
  std::iota(updated.begin(), updated.end(), 0);
  for (const ir::Statement& each : function.body) {
    if (each.op->name == "slice_update")
      updated[each.results[0]] = updated[ir::id_of(each.arguments[0])];
  }
  std::vector<std::optional<std::size_t>> homes(function.results.size());
  std::vector<bool> is_taken(function.inputs.size());
  const auto pair_up = [&](const auto& suits) {
    for (const std::size_t position : positions) {
      const ir::Variable input = function.inputs[position];
      if (ir::element_count(function.values[input].shape) == 0) continue;
      for (std::size_t i = 0; i < homes.size() && !is_taken[position]; ++i) {
        if (homes[i] || !suits(function.results[i], input)) continue;
        homes[i] = position;
        is_taken[position] = true;
      }
    }
  };
  pair_up(std::equal_to());
  // An update of a tensor has the next claim, since only its window then has to be written.
  pair_up([&](ir::Variable result, ir::Variable input) { return updated[result] == input; });
  pair_up([&](ir::Variable result, ir::Variable input) {
    const ir::Example& a = function.values[result];
    const ir::Example& b = function.values[input];
    return a.dtype == b.dtype && a.shape == b.shape && a.device == b.device;
  });
  return homes;
}

}  // namespace

std::vector<std::size_t> donate(ir::Function& function, std::span<const std::size_t> positions) {
  const auto append = [&](std::string_view op, ir::Variable operand, ir::Argument other) {
    const ir::Variable result = function.add(function.values[operand]);
    function.body.push_back({&ir::Signature::named(op), {{operand}, std::move(other)}, {result}});
    return result;
  };
  std::vector<std::size_t> used;
  ir::Argument::List destinations;
  ir::Argument::List values;
  std::vector<ir::Variable> written;
  for (std::size_t i = 0; const std::optional<std::size_t> home : match(function, positions)) {
    ir::Variable& result = function.results[i++];
    if (home) used.push_back(*home);
    if (home && function.inputs[*home] == result) continue;
    // A tensor of its own keeps the old value.
    if (std::ranges::count(function.inputs, result) > 0)
      result = append("astype", result, {to_string(function.values[result].dtype)});
    if (!home) continue;
    values.emplace_back().content = std::exchange(result, function.inputs[*home]);
    destinations.emplace_back().content = append("slice", result, {ir::Argument::List()});
    written.push_back(function.add(function.values[result]));
    function.is_written[*home] = true;
  }
  if (!written.empty())
    function.body.push_back(
        {&ir::Signature::named("eval_into"), {{destinations}, {values}}, written});
  return used;
}

}  // namespace kfuse::passes
