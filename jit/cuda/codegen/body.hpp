#pragma once

// What every nest is built from: evaluating the kernel's instructions on a few chunks. In the
// source, `a` is the parameters, `i0` and so on are a chunk's position, `n` is how many elements it
// has, `u` counts a thread's chunks and `e` a chunk's elements.

#include "ir/sweeps.hpp"
#include "jit/cuda/codegen/writer.hpp"
#include "jit/cuda/schedule.hpp"

#include <span>

namespace kfuse::jit::cuda {

/// The values at hand somewhere in the nest. An inner scope starts as a copy of the outer one.
struct Scope {
  ir::ValueSet known;
  std::vector<std::string> names;  ///< Expressions, which may use `u` and `e`.

  const std::string& operator[](ir::ValueId id) const {
    return names[static_cast<std::size_t>(id)];
  }
  void set(ir::ValueId id, std::string name) {
    known.add(id);
    names[static_cast<std::size_t>(id)] = std::move(name);
  }
};

/// A thread's chunks. It loads them all, then computes them all, then stores them all: that keeps
/// many loads in flight, and lets a kernel work in place.
struct Chunks {
  int count = 1;
  int width = 1;
  bool ragged = false;
  /// Writes the statements that give chunk `u` its position and `n`, which is 0 for no chunk.
  std::function<void()> locate;
};

class Body {
 public:
  Body(Writer& writer, const ir::Kernel& of, const Schedule& scheduled);

  /// Declares the params.
  [[nodiscard]] Scope enter() const;
  /// Declares the positions along dimensions `first` to `last` that the number `flat` stands for.
  void decompose(std::string_view flat, std::size_t first, std::size_t last) const;
  /// Declares `name` as the elements in the chunk at the lane's position, or 0 unless `valid`.
  void count_elements(std::string_view name, std::string_view valid) const;
  /// Where an access is at the present position, plus `e` steps along the lane if `at_element`.
  [[nodiscard]] std::string offset(std::size_t access, bool at_element = false) const;

  /// Evaluates `roots` and whatever they need, and calls `also` at each element with all of that in
  /// its scope. The values in `kept` are added to `scope`.
  void evaluate(std::span<const ir::ValueId> roots, std::span<const ir::ValueId> kept, Scope& scope,
                const Chunks& chunks,
                const std::function<void(const Scope&)>& also = nullptr) const;

  Writer& out;
  const ir::Kernel& kernel;
  const Schedule& schedule;
  const ir::Sweeps sweeps;

 private:
  [[nodiscard]] bool moves_in_chunks(ir::ValueId id) const;
  [[nodiscard]] std::string lane_stride(std::size_t access) const;
  [[nodiscard]] std::string element_of(const ir::Instruction& instruction) const;
  void for_each_chunk(const Chunks& chunks, const std::function<void()>& body) const;
  void move_chunks(ir::Op op, std::span<const ir::ValueId> values, const Chunks& chunks) const;
  [[nodiscard]] std::string expression(const ir::Instruction& instruction,
                                       const Scope& scope) const;
  void emit(ir::ValueId id, Scope& scope) const;
};

}  // namespace kfuse::jit::cuda
