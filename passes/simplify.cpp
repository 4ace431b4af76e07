#include "ir/function_text.hpp"
#include "ir/types.hpp"
#include "passes/passes.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_map>

namespace kfuse::passes {
namespace {

using ir::Argument;
using ir::Effect;
using ir::for_each_operand;
using ir::id_of;
using ir::Statement;
using ir::Variable;

bool is_size(const ir::Function& function, Variable id) {
  return function.values[id].kind == ir::Example::Kind::size;
}

bool has_operands(const Statement& statement) {
  bool has_any = false;
  for_each_operand(statement.arguments, [&](const Argument&) { has_any = true; });
  return has_any;
}

/// Each user does that as it loads. If they shared it, the wide elements would be stored.
bool widens(const ir::Function& function, const Statement& statement) {
  return statement.op->name == "astype" &&
         size_of(function.values[statement.results[0]].dtype) >
             size_of(function.values[id_of(statement.arguments[0])].dtype);
}

/// The same goes for the scaling of bytes that have become floats, and for views of those.
bool unpacks(const ir::Function& function, const Statement& statement,
             const std::vector<bool>& is_unpacked) {
  if (statement.op->name == "astype") {
    const DType from = function.values[id_of(statement.arguments[0])].dtype;
    return (from == DType::int8 || from == DType::uint8) &&
           ir::is_float(function.values[statement.results[0]].dtype);
  }
  bool goes_on = false;
  for_each_operand(statement.arguments,
                   [&](const Argument& x) { goes_on |= is_unpacked[id_of(x)]; });
  return goes_on && (statement.op->name == "multiply" || statement.op->effect == Effect::view);
}

/// Calls `keep` on each statement in order, and drops those that it refuses.
void filter(ir::Function& function, const auto& keep) {
  std::vector<Statement> kept;
  for (Statement& statement : function.body) {
    if (keep(statement)) kept.push_back(std::move(statement));
  }
  function.body = std::move(kept);
}

/// By value: whether the function or its caller could write to its memory.
std::vector<bool> find_writable(const ir::Function& function) {
  std::vector<bool> is_writable(function.values.size());
  const auto mark = [&](const Argument& each) {
    is_writable[id_of(each)] = !is_size(function, id_of(each));
  };
  for (const Variable id : function.results) is_writable[id] = true;
  for (const Statement& each : function.body | std::views::reverse) {
    const Effect effect = each.op->effect;
    if (effect == Effect::write || (effect == Effect::view && is_writable[each.results[0]])) {
      const auto first = std::span(each.arguments).first(1);
      for_each_operand(first, mark);
    }
  }
  return is_writable;
}

}  // namespace

void fold_constants(ir::Function& function) {
  std::vector<bool> is_fixed(function.values.size());
  filter(function, [&](Statement& each) {
    for_each_operand(each.arguments, [&](Argument& operand) {
      if (is_fixed[id_of(operand)])
        operand.content = Scalar(function.values[id_of(operand)].number);
    });
    if (each.op->name == "expect") {
      const auto is_number = [&](std::size_t i) {
        return std::holds_alternative<Scalar>(each.arguments[i].content);
      };
      if (is_number(0)) std::swap(each.arguments[0], each.arguments[1]);
      if (is_number(0)) return false;
      is_fixed[id_of(each.arguments[0])] = is_number(1);
      return true;
    }
    if (each.results.size() != 1 || !is_size(function, each.results[0]) || has_operands(each))
      return true;
    is_fixed[each.results[0]] = true;
    return false;
  });
}

void merge_repeats(ir::Function& function) {
  const std::vector<bool> is_writable = find_writable(function);
  std::vector<Variable> first(function.values.size());
  std::iota(first.begin(), first.end(), 0);
  std::vector<bool> stays(function.values.size());
  std::vector<bool> is_unpacked(function.values.size());
  std::unordered_map<std::string, std::vector<Variable>> seen;
  filter(function, [&](Statement& each) {
    Argument::List numbered = each.arguments;
    for_each_operand(numbered, [&](Argument& x) { x.content = first[id_of(x)]; });
    for_each_operand(each.arguments, [&](Argument& x) {
      if (!stays[id_of(x)]) x.content = first[id_of(x)];
    });
    if (each.op->effect == Effect::write) seen = {};
    if (each.op->effect >= Effect::host ||
        std::ranges::any_of(each.results, [&](Variable id) { return is_writable[id]; }))
      return true;
    const auto [entry, is_new] =
        seen.try_emplace(std::string(each.op->name) + ' ' + ir::to_text(numbered), each.results);
    for (std::size_t i = 0; i < each.results.size(); ++i) first[each.results[i]] = entry->second[i];
    if (unpacks(function, each, is_unpacked)) {
      is_unpacked[each.results[0]] = true;
    } else if (!widens(function, each)) {
      return is_new;
    }
    stays[each.results[0]] = true;
    return true;
  });
}

void remove_unused(ir::Function& function) {
  constexpr std::size_t never = SIZE_MAX;
  std::vector<std::size_t> first_use(function.values.size(), never);
  const auto is_needed = [&](const Statement& each) {
    return each.op->effect >= Effect::check ||
           std::ranges::any_of(each.results, [&](Variable id) { return first_use[id] != never; });
  };
  for (const Variable id : function.results) first_use[id] = 0;
  for (const Statement& each : function.body | std::views::reverse) {
    if (is_needed(each))
      for_each_operand(each.arguments, [&](const Argument& x) { first_use[id_of(x)] = 0; });
  }
  filter(function, is_needed);

  // What is left is put in order of use, which is the order in which a capture would meet it.
  std::ranges::fill(first_use, never);
  std::size_t uses = 0;
  const auto use = [&](Variable id) { first_use[id] = std::min(first_use[id], uses++); };
  for (const Statement& each : function.body)
    for_each_operand(each.arguments, [&](const Argument& x) { use(id_of(x)); });
  std::ranges::for_each(function.results, use);
  for (std::vector<Variable>* held : {&function.constants, &function.externals}) {
    std::erase_if(*held, [&](Variable id) { return first_use[id] == never; });
    std::ranges::sort(*held, {}, [&](Variable id) { return first_use[id]; });
  }
}

void hoist_extents(ir::Function& function) {
  std::unordered_map<Variable, std::vector<Statement>> extents;  // By tensor.
  filter(function, [&](Statement& each) {
    if (each.op->name != "extent") return true;
    extents[id_of(each.arguments[0])].push_back(std::move(each));
    return false;
  });
  std::vector<Statement> body;
  const auto measure = [&](const std::vector<Variable>& tensors) {
    for (const Variable id : tensors) {
      if (auto found = extents.extract(id))
        std::ranges::move(found.mapped(), std::back_inserter(body));
    }
  };
  measure(function.inputs);
  for (Statement& each : function.body) {
    const std::vector<Variable> results = each.results;
    body.push_back(std::move(each));
    measure(results);
  }
  function.body = std::move(body);
}

void simplify(ir::Function& function, const Show& show) {
  const auto run = [&](std::string_view name, void (*pass)(ir::Function&)) {
    pass(function);
    if (show) show(name, function);
  };
  run("fold_constants", fold_constants);
  run("merge_repeats", merge_repeats);
  run("remove_unused", remove_unused);
  run("hoist_extents", hoist_extents);
  ir::verify(function);
}

}  // namespace kfuse::passes
