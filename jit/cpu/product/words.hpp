#pragma once

// A product of narrow numbers, as one of 32-bit words that each hold a few along the depth. Those
// are packed like any other element, and a dot instruction multiplies and adds two of them.
//
//   before:  sum over k < 512 of int32(a[m, k]) * int32(b[k, n])
//   after:   sum over k < 128 of dot(a[m, 4k .. 4k + 3], b[4k .. 4k + 3, n])

#include "ir/products.hpp"
#include "jit/cpu/target.hpp"

namespace kfuse::jit::cpu {

constexpr std::int64_t per_word(Dot dot) { return dot == Dot::bytes ? 4 : 2; }
/// The best that the processor has for products of bytes.
Dot dot_for_bytes(const Target& target);

class Words {
 public:
  /// False if the factors are not narrow loads, or if the processor has no such instruction.
  bool rewrite(const ir::Kernel& whole, const ir::Arguments& given, const Target& target);
  /// Takes the addresses and the parallel extents from the arguments, which may have changed.
  void follow(const ir::Arguments& given);
  /// The access of the whole kernel that one of these comes from.
  [[nodiscard]] std::size_t source_of(std::size_t access) const { return sources_[access].access; }

  ir::Kernel kernel;  ///< Only its accesses and its products are set.
  ir::Arguments arguments;
  Dot dot = Dot::none;
  std::vector<bool> is_unsigned;  ///< For each factor.

 private:
  struct Source {
    std::size_t access;
    std::int64_t offset = 0;
  };

  ir::Piece in_words(const ir::Piece& factor, const ir::Arguments& given, std::size_t depth);

  std::vector<Source> sources_;
};

}  // namespace kfuse::jit::cpu
