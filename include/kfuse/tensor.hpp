#pragma once

#include <kfuse/dtype.hpp>
#include <kfuse/export.hpp>
#include <kfuse/host.hpp>
#include <kfuse/shape.hpp>

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace kfuse {

class Engine;

namespace runtime {
struct Node;
struct Handles;
}  // namespace runtime

/// A value that may not have been computed yet. Copying one is cheap, and copies no elements.
/// A tensor keeps its engine's state alive, and may be used from any thread.
class KFUSE_API Tensor {
 public:
  /// Holds nothing, as a moved-from tensor does. Using it is an error.
  Tensor() noexcept = default;
  Tensor(const Tensor& other) noexcept;
  Tensor(Tensor&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  ~Tensor() {
    if (node_ != nullptr) release();
  }

  [[nodiscard]] bool defined() const noexcept { return node_ != nullptr; }
  [[nodiscard]] Engine engine() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Device device() const;
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] std::size_t ndim() const;
  /// The number of elements.
  [[nodiscard]] std::int64_t size() const;
  /// Whether its elements are in memory.
  [[nodiscard]] bool is_evaluated() const;

  /// Evaluates, and copies the elements out in row-major order. T must be the tensor's dtype,
  /// except that the 16-bit floats can be read as `float`.
  template <Element T>
  [[nodiscard]] std::vector<T> to_vector() const {
    // A vector of bool has no array to fill.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
    const Tensor ready = readable("to_vector", dtype_of<T>);
    std::vector<Stored> values(static_cast<std::size_t>(size()));
    ready.copy_out(values.data());
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// The same for a dtype that is known only at run time. `bytes` must be the size of the elements.
  void read(void* destination, std::size_t bytes) const;

  /// The only element.
  template <Element T>
  [[nodiscard]] T item() const {
    if (size() != 1) {
      throw Error(ErrorCode::invalid_shape,
                  "item: shape " + to_string(shape()) + " is not one element. Use to_vector.");
    }
    return to_vector<T>().front();
  }

  /// Evaluates, and gives the elements where they lie, with any strides, to be read. The view is
  /// good while this tensor lives and nothing writes to that memory. On a GPU, it is ready for work
  /// that is queued from now on on the current context's stream.
  [[nodiscard]] MemoryView memory() const;

  /// The value, evaluated, in row-major memory that nothing else shares.
  [[nodiscard]] Tensor copy() const;
  /// Evaluates, and copies the value to another device. On its own device, it is this tensor.
  [[nodiscard]] Tensor to_device(Device device) const;

 private:
  friend struct runtime::Handles;

  [[nodiscard]] Tensor readable(const char* caller, DType as) const;
  void copy_out(void* destination) const;
  void release() noexcept;

  runtime::Node* node_ = nullptr;
};

/// Evaluates, and gives the elements as NumPy prints them. Of more than 1,000, it reads and shows
/// only three at each end of each axis.
KFUSE_API std::string to_string(const Tensor& tensor);
KFUSE_API std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace kfuse
