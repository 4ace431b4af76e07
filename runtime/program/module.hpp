#pragma once

// What a Program is: a function, with its constants and its executables.
//
// Playing a function specialises it: each statement calls its op for the shapes that are given,
// which records the nodes of a Graph. That is what makes it right for every size: an extent of 1
// broadcasts, one of 0 takes no kernel, and a reshape splits differently.

#include "runtime/capture/builder.hpp"

#include <kfuse/detail/python.hpp>

#include <atomic>
#include <functional>

namespace kfuse::runtime {

/// Makes the tensor that result `index` is written to.
using MakeDestination = std::function<Tensor(std::size_t index, const Shape& shape, DType dtype)>;

struct Module {
  using Tensors = std::vector<Tensor>;
  /// Of one playing. A trace has its own stand-ins for the constants.
  struct Given {
    Tensors inputs;
    std::span<const Size> sizes;
    std::span<const Tensor> constants;
  };

  Module(const Engine& owner, Closure closure);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  /// Takes its executables out of the cache.
  ~Module();

  /// Calls `body` on stand-ins for the examples, and simplifies the function that that makes.
  static std::shared_ptr<Module> capture(
      const Engine& engine, std::span<const ir::Example> inputs, std::vector<Size> sizes,
      const std::function<Tensors(const Tensors&, const std::vector<Size>&)>& body);

  /// For a function from a text. Capturing it again has every op check its arguments, and finds
  /// what it writes. `finish` may change each result.
  static std::shared_ptr<Module> check_and_capture(const Engine& engine, ir::Function function,
                                                   const Tensors& constants,
                                                   const std::vector<ExternalOp>& externals,
                                                   Tensor (*finish)(Tensor) = nullptr);

  [[nodiscard]] Closure closure() const;
  [[nodiscard]] const ir::Example& input(std::size_t i) const {
    return function.values[function.inputs[i]];
  }
  [[nodiscard]] std::vector<ir::Example> examples(std::span<const ir::Variable> ids) const;
  [[nodiscard]] std::vector<Size> example_sizes() const;
  /// The first that has been a destination since the capture, so that its variable has moved on.
  [[nodiscard]] std::optional<std::size_t> overwritten_constant() const;
  /// Throws unless it can be played on these, as far as that is known before.
  void check(std::span<const Tensor> inputs, std::span<const Size> sizes) const;

  /// Records the ops in this thread's context, and gives the lazy results.
  [[nodiscard]] Tensors play(Given given) const;
  /// The same, and evaluates them: into what `into` makes, if that is given, and then gives
  /// nothing.
  [[nodiscard]] Tensors run(Given given, const MakeDestination* into) const;

  const std::uint64_t id;  ///< Never reused. Its executables' keys start with it.
  const Engine engine;
  const ir::Function function;
  Tensors constants;
  // These two are set before it is shared.
  Interface interface;
  /// A built program's. It throws for a run that has no kernels. The others are always traced, as
  /// they were for the build.
  std::function<void(std::span<const Tensor>, std::span<const Size>)> check_built;

  mutable std::atomic<bool> has_run = false;
  mutable std::atomic<std::uint64_t> latest_sighting = 0;  ///< Guards that had no executable.
  mutable std::atomic<std::uint64_t> traces_since_replay = 0;

 private:
  std::vector<Value> externals_;
  std::vector<const Node*> watched_;  // By constant. Null if it was an old copy from the start.
  std::vector<std::vector<ir::Variable>> last_reads_;  // By statement.
  std::vector<bool> is_needed_;                        // By value.
};

std::vector<ir::Example> examples_of(const Engine& engine, const Module::Tensors& tensors);

}  // namespace kfuse::runtime
