#pragma once

// Which elements of its base an array shows. A view holds no tensor, so it stays true however often
// the base's value is replaced.

#include <kfuse/kfuse.hpp>

#include <memory>
#include <optional>

namespace kfuse::python::arrays {

enum class Part : std::uint8_t { whole, real, imag };

/// The base, or the view under this one, reshaped to `grid`, then sliced, and then with its axes
/// arranged. Indexing, transposing and broadcasting keep that form. A reshape may need one more.
struct View {
  static constexpr std::int64_t no_axis = -1;

  explicit View(const Shape& base);

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] bool is_sliced() const;
  [[nodiscard]] bool has_unit_steps() const;
  /// Where its first element lies among the base's, in row-major order.
  [[nodiscard]] std::int64_t first() const;
  /// Likewise how far apart its elements lie.
  [[nodiscard]] Strides strides() const;
  /// False only if they surely share no element.
  [[nodiscard]] bool may_overlap(const View& other) const;

  /// Keeps `count` elements of an axis, which the caller then keeps or leaves out with `arrange`.
  void cut(std::size_t axis, std::int64_t start, std::int64_t step, std::int64_t count);
  /// Each of `order` is one of its axes, or `no_axis` for a new one. Those left out have extent 1.
  void arrange(const Dims& order);
  void broadcast(const Shape& to);
  /// Nothing if no strides describe it, in which case NumPy copies too.
  [[nodiscard]] std::optional<View> reshaped(const Shape& to) const;

  /// These two leave `part` to the caller.
  [[nodiscard]] Tensor read(Tensor base) const;
  /// `base` with what the view shows replaced by `value`, which has the view's shape.
  [[nodiscard]] Tensor update(Tensor base, Tensor value) const;

  bool operator==(const View&) const = default;

  std::shared_ptr<const View> under;
  Shape grid;
  std::int64_t grid_origin = 0;
  Strides grid_strides;
  Dims starts;  // These three are for each axis of the grid.
  Dims steps;
  Dims counts;
  Dims axes;  ///< For each axis of `shape`, that of the grid, or `no_axis`.
  Shape shape;
  Part part = Part::whole;
  bool is_read_only = false;

 private:
  [[nodiscard]] std::vector<Slice> slices() const;
  /// The grid's axes as the view has them, and then those that it has left out.
  [[nodiscard]] Dims grid_order() const;
};

std::int64_t size_of(const Shape& shape);
Strides row_major_strides(const Shape& shape);

}  // namespace kfuse::python::arrays
