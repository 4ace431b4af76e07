#pragma once

#include "jit/cpu/codegen/nests.hpp"
#include "jit/cpu/product/routines.hpp"

namespace kfuse::jit::cpu {

/// What the generated functions of products and convolutions have in common.
class RoutineEmitter {
 public:
  RoutineEmitter(Builder& builder, const ir::Products& products, const MicroTile& tile);

  /// What `emit` emits runs when the frame has that number.
  void add(std::int64_t number, const std::function<void()>& emit);
  void add_piece(std::int64_t number, const ir::Piece& piece, const Schedule& schedule,
                 const std::function<void(Body&)>& nest = emit_resident_rows);
  /// Whether the rows that a transpose writes may run on to the end of a vector.
  enum class Ends : bool { loose, exact };
  void add_transpose(Ends ends = Ends::loose);

 protected:
  Val field(std::size_t offset, Kind kind = Kind::i64) {
    return builder_.load({kind}, builder_.frame() + offset);
  }
  Val zero() { return Val{&builder_, nullptr, vector_}.like(0); }
  Val broadcast(Val address) {
    return builder_.splat(builder_.load({vector_.kind}, address), vector_.lanes);
  }
  /// A mask of so many.
  Val first_lanes(Val count);
  void add_term(Val& sum, Val x, Val y);
  /// Onto what is there already, unless `adds` is zero.
  void store_sums(Vals sums, const Vals& addresses, Val adds);

  Builder& builder_;
  MicroTile tile_;
  Type vector_;
  std::int64_t vector_bytes_;

 private:
  void transpose(Ends ends);

  bool contracts_;
  Val chosen_;
};

}  // namespace kfuse::jit::cpu
