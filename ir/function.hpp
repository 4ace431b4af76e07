#pragma once

// A program as data: calls of the public ops, each on values that were made before it. Sizes are
// values too, so one function serves every shape. See function_text.hpp for how one reads.

#include <kfuse/device.hpp>
#include <kfuse/dtype.hpp>
#include <kfuse/scalar.hpp>
#include <kfuse/shape.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kfuse::ir {

/// All that a pass has to know about an op.
enum class Effect : std::uint8_t {
  none,
  view,   ///< Its result may share its operand's memory.
  check,  ///< It gives nothing, and may throw.
  host,   ///< It calls the host.
  write,
};

/// Each is a static object, and can be found by its name.
class Signature {
 public:
  Signature(std::string_view op, Effect what) noexcept;
  Signature(const Signature&) = delete;
  Signature& operator=(const Signature&) = delete;
  ~Signature() = default;

  /// Throws if there is none.
  static const Signature& named(std::string_view op);

  const std::string_view name;
  const Effect effect;

 private:
  const Signature* previous_;
};

using Variable = std::uint32_t;

/// Nothing, a value, a number, a word or a list.
struct Argument {
  using List = std::vector<Argument>;

  std::variant<std::monostate, Variable, Scalar, std::string, List> content;
};

struct Statement {
  const Signature* op;
  Argument::List arguments;
  std::vector<Variable> results;
  std::string label = {};  ///< The user's, for the profiler.
};

/// What a value was for the examples. Of a tensor, only the extents can differ in a run.
struct Example {
  enum class Kind : std::uint8_t { tensor, size, external };

  Kind kind = Kind::tensor;
  DType dtype = DType::float32;
  Shape shape = {};
  Device device = {};
  std::int64_t number = 0;  ///< Of a size.
  std::string name = {};    ///< Of an external op.
};

struct Function {
  std::vector<Example> values;  ///< By id. A pass may leave some unused.
  std::vector<Variable> inputs;
  std::vector<Variable> sizes;
  std::vector<Variable> constants;
  std::vector<Variable> externals;
  std::vector<Statement> body;
  std::vector<Variable> results;
  std::vector<bool> is_written;  ///< By input.
  bool writes_anywhere = false;  ///< The capture could not tell which inputs.

  Variable add(Example value);
};

/// Visits each Argument that is a value, in order.
template <class Arguments>
void for_each_operand(Arguments& arguments, const auto& visit) {
  for (auto& argument : arguments) {
    if (auto* list = std::get_if<Argument::List>(&argument.content)) {
      for_each_operand(*list, visit);
    } else if (std::holds_alternative<Variable>(argument.content)) {
      visit(argument);
    }
  }
}

inline Variable id_of(const Argument& argument) { return std::get<Variable>(argument.content); }

/// Throws unless each value is made once, before any use. The ops check their own arguments.
void verify(const Function& function);

}  // namespace kfuse::ir
