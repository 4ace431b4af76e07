#pragma once

// Which bytes of its storage an array shows. It is what NumPy keeps of a view, less the address, so
// it stays true wherever the storage comes to lie.

#include "python/src/arrays/numpy.hpp"

namespace kfuse::python::arrays {

inline std::int64_t count_of(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

struct Geometry {
  /// Without gaps, in row-major order.
  static Geometry dense(const Shape& shape, Type type);
  /// Relative to its first element.
  static Geometry of(const MemoryView& memory);

  [[nodiscard]] std::int64_t size() const { return count_of(shape); }
  [[nodiscard]] std::int64_t itemsize() const { return facts_of(type).bytes; }
  [[nodiscard]] DType dtype() const { return facts_of(type).dtype; }
  [[nodiscard]] bool is_dense() const;
  /// Gaps, repeats and reversals apart.
  [[nodiscard]] bool is_row_major() const;
  /// The first byte that it shows, and the one after the last.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> bounds() const;
  /// Whether two of its elements may be the same memory.
  [[nodiscard]] bool may_repeat() const;

  [[nodiscard]] Geometry permuted(const Dims& order) const;
  [[nodiscard]] Geometry transposed() const;
  /// With that many axes, of which the new ones are first and have extent 1.
  [[nodiscard]] Geometry widened(std::size_t rank) const;
  /// With extent 1 wherever it is broadcast.
  [[nodiscard]] Geometry without_repeats() const;
  /// For the engine, given where the storage starts.
  [[nodiscard]] MemoryView in_elements(char* origin) const;

  bool operator==(const Geometry&) const = default;

  Type type = NPY_DOUBLE;
  std::int64_t offset = 0;  ///< In bytes, as the strides are. They are multiples of the itemsize.
  Shape shape;
  Strides strides;
};

Dims in_order(std::size_t rank);
Dims inverse_of(const Dims& order);
/// Widens `shape` to take in another. Returns false if they do not broadcast.
bool broadcast_into(Shape& shape, const Shape& other);
bool broadcasts_to(const Shape& from, const Shape& to);

/// The axes from the slowest to the fastest, as NumPy lays out the result of an elementwise
/// function of these, which have one rank.
Dims memory_order(std::span<const Geometry> operands);

}  // namespace kfuse::python::arrays
