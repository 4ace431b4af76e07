#pragma once

// The capture that writes an ir::Function.
//
// Whatever the host reads of a stand-in is a value of the function or a guard. A Shape remembers
// which sizes its extents are, so passing it to an op follows them, and reading one as a number
// adds an `expect` that it stays that number.

#include "runtime/capture/capture.hpp"

#include <array>
#include <unordered_map>

namespace kfuse::runtime {

/// A function, with what its constants and external ops are.
struct Closure {
  ir::Function function;
  std::unordered_map<ir::Variable, Value> held;
};

class FunctionBuilder final : public Capture {
 public:
  /// `inputs` are stand-ins, and `sizes` become the function's.
  FunctionBuilder(const Engine& engine, std::span<const Tensor> inputs, std::span<Size> sizes);
  ~FunctionBuilder() override = default;

  Closure finish(std::span<const Tensor> results);

  /// The nearest around what this thread is doing, or null.
  static FunctionBuilder* innermost(Capture* from = active);

  /// Of a tensor, following its extents if a builder has it.
  static Shape shape_of(const Node& node);
  /// What an extent of some Dims stands for. It is a plain number if it has been changed.
  static Size extent_in(std::uint32_t origin, std::size_t axis, std::int64_t value);
  /// The origin of Dims that are like others, and have a size at `axis`.
  static std::uint32_t extend(std::uint32_t origin, std::size_t axis, Size size);
  /// An extent of some Dims has been read as a number.
  static void fix(std::uint32_t origin, std::size_t axis);

  /// The next size that the function computes, which has this example.
  Size compute(std::string_view op, Size a, Size b, std::int64_t example);
  /// The two are equal for the examples, and must be in every run. `what` names the first.
  void expect(Size a, Size b, const std::string& what = {});

 private:
  /// By axis. An extent that is a plain number has none.
  using Extents = std::array<std::optional<Size>, max_rank>;

  void note(const OpCall& call) override;
  void note(std::span<const Assignment> assignments) override;

  ir::Variable define(const Tensor& tensor);
  ir::Variable define(Size& size, std::string description);
  ir::Variable id_of(const Value& value);
  ir::Argument argument_for(Size size);
  void append(const ir::Signature& op, ir::Argument::List arguments,
              std::vector<ir::Variable> results);
  std::uint32_t measure(ir::Variable tensor);
  std::uint32_t add_origin(const Extents& extents);
  /// The input that a write to the node would reach, if any. Throws if it would reach a constant.
  [[nodiscard]] std::optional<std::size_t> input_under(const Node& destination) const;
  [[nodiscard]] std::optional<std::size_t> input_at(const Node& node) const;

  struct SizeEntry {
    ir::Variable id;
    std::string description;
    bool is_fixed = false;
  };

  const EngineState& engine_;
  Closure closure_;
  ir::Function& function_ = closure_.function;
  profiling::LabelScope no_label_{""};  // Those around a capture are not those around its runs.
  std::unordered_map<std::uint64_t, ir::Variable> tensors_;  // By the node's serial.
  std::unordered_map<const void*, ir::Variable> held_;       // By the node, or the external op.
  std::unordered_map<std::uint64_t, SizeEntry> sizes_;
  std::unordered_map<std::uint32_t, Extents> origins_;
  std::unordered_map<ir::Variable, std::uint32_t> measured_;  // The origin of a tensor's shape.
  Switch entered_{this};
};

}  // namespace kfuse::runtime
