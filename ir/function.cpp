#include "ir/function.hpp"

#include "ir/fail.hpp"

namespace kfuse::ir {
namespace {

constinit const Signature* last_signature = nullptr;

}  // namespace

Signature::Signature(std::string_view op, Effect what) noexcept
    : name(op), effect(what), previous_(std::exchange(last_signature, this)) {}

const Signature& Signature::named(std::string_view op) {
  for (const Signature* each = last_signature; each != nullptr; each = each->previous_) {
    if (each->name == op) return *each;
  }
  fail(ErrorCode::invalid_argument, "there is no op named {}", op);
}

Variable Function::add(Example value) {
  values.push_back(std::move(value));
  return static_cast<Variable>(values.size() - 1);
}

void verify(const Function& function) {
  const auto require = [](bool holds, Variable id, std::string_view problem) {
    if (!holds) internal_error(fmt::format("value {} of a program {}", id, problem));
  };
  std::vector<bool> is_made(function.values.size());
  const auto make = [&](const std::vector<Variable>& ids) {
    for (const Variable id : ids) {
      require(id < is_made.size() && !is_made[id], id, "is made twice, or is not listed");
      is_made[id] = true;
    }
  };
  const auto use = [&](Variable id) {
    require(id < is_made.size() && is_made[id], id, "is used before it is made");
  };
  const auto declare = [&](const std::vector<Variable>& ids, Example::Kind kind) {
    make(ids);
    for (const Variable id : ids)
      require(function.values[id].kind == kind, id, "is of another kind");
  };
  declare(function.inputs, Example::Kind::tensor);
  declare(function.sizes, Example::Kind::size);
  declare(function.constants, Example::Kind::tensor);
  declare(function.externals, Example::Kind::external);
  for (const Statement& statement : function.body) {
    for_each_operand(statement.arguments, [&](const Argument& each) { use(id_of(each)); });
    make(statement.results);
  }
  for (const Variable id : function.results) use(id);
}

}  // namespace kfuse::ir
