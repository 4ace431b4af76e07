#pragma once

// What every nest is built from: evaluating the kernel's instructions on a few chunks. In the
// source, `a` is the parameters, `i0` and so on are a chunk's position, and `n` has a bit for each
// element that it has. `u` counts a thread's chunks, `k` those of a batch, and `e` their elements.

#include "ir/sweeps.hpp"
#include "jit/cuda/codegen/expressions.hpp"
#include "jit/cuda/codegen/schedule.hpp"
#include "jit/cuda/codegen/writer.hpp"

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

/// A thread's chunks. It loads a batch, then computes it, then stores it: that keeps many loads in
/// flight, and lets a kernel work in place.
struct Chunks {
  int count = 1;
  int width = 1;
  bool ragged = false;
  /// Writes the statements that give chunk `u` its position and `n`, which is 0 for no chunk.
  std::function<void()> locate;
  /// If they are not all one batch: the registers that a batch may load into.
  int batch_registers = 0;
};

class Body {
 public:
  Body(Writer& writer, const ir::Kernel& of, const Schedule& scheduled);

  /// Declares the params.
  [[nodiscard]] Scope enter() const;
  /// Declares the positions along dimensions `first` to `last` that the number `flat` stands for.
  void decompose(std::string_view flat, std::size_t first, std::size_t last) const;
  /// Declares `name` as the set of elements that the chunk at the lane's position has, or 0 unless
  /// `valid`.
  void find_elements(std::string_view name, std::string_view valid) const;
  /// Where an access is at the present position, plus `e` steps along the lane if `at_element`.
  [[nodiscard]] std::string offset(std::size_t access, bool at_element = false) const;

  /// Evaluates `roots` and whatever they need, and calls `also` at each element with all of that in
  /// its scope. The values in `kept` are added to `scope`.
  void evaluate(std::span<const ir::ValueId> roots, std::span<const ir::ValueId> kept, Scope& scope,
                const Chunks& chunks,
                const std::function<void(const Scope&)>& also = nullptr) const;
  /// Writes `body` for each element that the chunks have, where it can use the values that are
  /// kept.
  void for_each_element(const Chunks& chunks, const std::function<void()>& body) const;

  Writer& out;
  const ir::Kernel& kernel;
  const Schedule& schedule;
  const ir::Sweeps sweeps;

 private:
  [[nodiscard]] bool moves_in_chunks(ir::ValueId id) const;
  [[nodiscard]] bool is_piece(const ir::Instruction& load) const;
  [[nodiscard]] bool is_narrowed(ir::ValueId id, const Scope& scope, const Chunks& chunks) const;
  [[nodiscard]] int batch_size(std::span<const ir::ValueId> values, const Chunks& chunks) const;
  [[nodiscard]] std::string lane_stride(std::size_t access) const;
  [[nodiscard]] std::string element_of(const ir::Instruction& instruction) const;
  void for_each_chunk(const Chunks& batch, const std::function<void()>& body) const;
  void in_chunk(const Chunks& chunks, const std::function<void()>& body) const;
  void move_chunks(ir::Op op, std::span<const ir::ValueId> values, const Chunks& batch) const;
  void load_pieces(std::span<const ir::ValueId> values, Scope scope, const Chunks& batch) const;
  [[nodiscard]] Expression expression(const ir::Instruction& instruction, const Scope& scope) const;
  void emit_scatter(const ir::Instruction& instruction, const Scope& scope) const;
  void emit(ir::ValueId id, Scope& scope) const;

  ir::ValueSet varies_;  // The values that may differ between the elements of a chunk.
};

}  // namespace kfuse::jit::cuda
