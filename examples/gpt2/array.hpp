#pragma once

// The host's own tensor class. It looks eager to the model, but its ops only record themselves in
// kfuse. Arrays are passed by value and moved on, so that kfuse can tell a temporary from a value
// that the model keeps.

#include <kfuse/kfuse.hpp>

#include <cstdint>
#include <utility>
#include <vector>

namespace gpt2 {

using Shape = kfuse::Shape;

kfuse::Engine& engine();

class Array {
 public:
  Array() = default;
  explicit Array(kfuse::Tensor tensor) : tensor_(std::move(tensor)) {}

  static Array indices(const std::vector<std::int64_t>& values) {
    return Array(engine().tensor(values));
  }
  static Array range(std::int64_t begin, std::int64_t end) {
    return Array(engine().arange(begin, end));
  }
  /// Zeros, in memory, to be written into.
  static Array zeros(const Shape& shape);

  [[nodiscard]] std::int64_t extent(std::size_t axis) const { return tensor_.shape()[axis]; }
  [[nodiscard]] std::vector<float> values() const { return tensor_.to_vector<float>(); }
  [[nodiscard]] std::int64_t argmax() const { return kfuse::argmax(tensor_).item<std::int64_t>(); }

  [[nodiscard]] Array reshape(const Shape& shape) const {
    return Array(kfuse::reshape(tensor_, shape));
  }
  [[nodiscard]] Array permute(const kfuse::Dims& axes) const {
    return Array(permute_dims(tensor_, axes));
  }
  [[nodiscard]] Array narrow(std::size_t axis, std::int64_t start, std::int64_t length) const;
  [[nodiscard]] Array rows(const Array& which) const {
    return Array(take(tensor_, which.tensor_, 0));
  }

  friend Array operator+(Array a, Array b) { return Array(a.take_out() + b.take_out()); }
  friend Array operator*(Array a, double scale) { return Array(a.take_out() * scale); }
  friend Array operator>(Array a, Array b) { return Array(a.take_out() > b.take_out()); }
  friend Array masked_fill(Array x, Array mask, double value) {
    return Array(where(mask.take_out(), value, x.take_out()));
  }
  friend Array gelu(Array x) { return Array(gelu(x.take_out(), kfuse::Approximate::tanh)); }
  friend Array softmax(Array x) { return Array(softmax(x.take_out())); }
  friend Array layer_norm(Array x, const Array& weight, const Array& bias, double eps) {
    return Array(layer_norm(x.take_out(), weight.tensor_, bias.tensor_, eps));
  }
  friend Array matmul(Array a, Array b) { return Array(matmul(a.take_out(), b.take_out())); }
  /// Copies each source into its destination, which may be a part of a larger array.
  friend void copy_all(std::vector<std::pair<Array, Array>> destinations_and_sources);

 private:
  kfuse::Tensor take_out() { return std::move(tensor_); }

  kfuse::Tensor tensor_;
};

void copy_all(std::vector<std::pair<Array, Array>> destinations_and_sources);

}  // namespace gpt2
