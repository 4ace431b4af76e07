#pragma once

#include "jit/cpu/built.hpp"

namespace kfuse::jit::cpu {

/// Gathers kernels, for targets of one architecture, into one object file. For one thread.
class Bundle {
 public:
  explicit Bundle(const NamedTarget& any);
  ~Bundle();

  /// A back end with this adds each kernel that it is asked to compile, and can run none.
  std::unique_ptr<CodeSource> gatherer(const NamedTarget& target);
  [[nodiscard]] std::size_t kernel_count() const;
  /// Those that the kernels call, besides the C library: "sleef" and "hwy_contrib".
  [[nodiscard]] std::vector<std::string> libraries() const;
  /// An object file that defines `symbol` as a Built.
  std::string finish(const std::string& symbol, std::string_view description,
                     std::string_view file) &&;

 private:
  struct State;
  class Gatherer;

  std::unique_ptr<State> state_;
};

}  // namespace kfuse::jit::cpu
