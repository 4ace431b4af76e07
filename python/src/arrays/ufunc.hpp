#pragma once

// One of NumPy's ufuncs of one or two operands, with its inner loops and the engine's op for it.

#include "python/src/arrays/numpy.hpp"

namespace kfuse::python::arrays {

/// The kinds of operand are the types, and then these. Python's numbers are weak.
enum Kind : std::uint8_t { weak_int = no_type + 1, weak_float, weak_complex, kind_count };

class Ufunc {
 public:
  struct Op {
    Tensor (*unary)(Tensor) = nullptr;
    Tensor (*binary)(Operand, Operand) = nullptr;
  };
  struct Loop {
    int kinds = 0;
    Type operands = no_type;  ///< It stays so unless they are all converted to one of ours.
    Type result = no_type;
    PyUFuncGenericFunction function = nullptr;
    void* data = nullptr;
  };
  /// In the loop's type.
  struct Input {
    Tensor tensor;
    Scalar number = 0;  ///< If there is no tensor.
  };

  /// `op` names the engine's, if it has one. What it makes is never freed.
  static Ufunc& add(nb::handle theirs, const std::string& op);
  /// Null if there is none.
  static Ufunc* find(nb::handle theirs);

  [[nodiscard]] const char* name() const { return theirs_->name; }
  [[nodiscard]] int input_count() const { return theirs_->nin; }
  [[nodiscard]] bool has_op() const { return op_.unary != nullptr || op_.binary != nullptr; }
  [[nodiscard]] bool is(Tensor (*op)(Tensor)) const { return op_.unary == op; }
  [[nodiscard]] bool is(Tensor (*op)(Operand, Operand)) const { return op_.binary == op; }

  /// NumPy is asked once for each pair of kinds.
  Loop loop_for(int first_kind, int last_kind) {
    const int kinds = first_kind * kind_count + last_kind;
    for (const Loop& loop : loops_) {
      if (loop.kinds == kinds) return loop;
    }
    return loops_.emplace_back(resolve(first_kind, last_kind));
  }

  /// Undefined if NumPy had better, which with `is_remote` is only if the engine cannot.
  [[nodiscard]] Tensor record(const Loop& loop, std::array<Input, 2> inputs, bool is_remote) const;

 private:
  Ufunc(PyUFuncObject* theirs, Op op) : theirs_(theirs), op_(op) {}
  [[nodiscard]] Loop resolve(int first_kind, int last_kind) const;

  PyUFuncObject* theirs_;
  Op op_;
  std::vector<Loop> loops_;
};

}  // namespace kfuse::python::arrays
