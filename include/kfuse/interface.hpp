#pragma once

// What a program takes and gives.

#include <kfuse/export.hpp>
#include <kfuse/tensor.hpp>

#include <map>
#include <string>
#include <vector>

namespace kfuse {

/// A tensor that a program takes or gives.
struct Parameter {
  std::string name;
  DType dtype = DType::float32;
  Shape example;
  /// What each extent follows: a named size such as "batch", or a sum such as "past + 2*n". One
  /// that is empty has no name. They tell tools which shapes go together, and are no check.
  std::vector<std::string> axes = {};
  bool is_written = false;
  /// If it is set, the input is state, such as a KV cache, and this is its first value.
  Tensor initial = {};

  /// A new tensor with that value, for the program to write to.
  [[nodiscard]] KFUSE_API Tensor new_state() const;
};

/// An integer that a program takes. It is a named size too.
struct SizeParameter {
  std::string name;
  std::int64_t example = 0;
};

struct KFUSE_API Interface {
  using NamedSizes = std::map<std::string, std::int64_t>;

  std::vector<Parameter> inputs;
  std::vector<SizeParameter> sizes;
  std::vector<Parameter> results;
  std::vector<std::string> externals;  ///< The external ops that it calls.
  std::string notes;                   ///< Any text. Python's has the order of the arguments.

  /// All of them, as they were in the examples.
  [[nodiscard]] NamedSizes named_sizes() const;
  /// The inputs' shapes if some of them had these values. Throws if there is none of some name.
  [[nodiscard]] std::vector<Shape> shapes_for(const NamedSizes& values) const;
};

}  // namespace kfuse
