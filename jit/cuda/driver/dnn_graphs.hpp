#pragma once

// What kfuse asks of cuDNN, and each of those as a graph of its operations.

#include "jit/backend.hpp"
#include "jit/cuda/driver/dnn_descriptors.hpp"

#include <optional>

namespace kfuse::jit::cuda {

/// What ties an image `x`, weights `w` and a result `y` together, and which of them is to be found.
struct Convolution {
  enum class Kind : std::uint8_t { forward, backward_data, backward_filter };
  struct Tensor {
    std::vector<std::int64_t> extents;  ///< As in NCHW and KCRS.
    std::vector<std::int64_t> strides;  ///< In elements.

    auto operator<=>(const Tensor&) const = default;
  };
  /// Those of `x`, `w`, `y` and any bias.
  using Addresses = std::array<std::int64_t, 4>;
  static constexpr std::int64_t alignment = 16;

  Kind kind = Kind::forward;
  DType dtype = DType::float32;
  std::array<Tensor, 3> tensors = {};
  std::vector<std::int64_t> strides = {};
  std::vector<std::int64_t> dilations = {};
  std::vector<std::int64_t> before = {};
  std::vector<std::int64_t> after = {};
  bool has_bias = false;  ///< A forward one may go on to add a number for each channel.

  auto operator<=>(const Convolution&) const = default;
};

namespace dnn {

/// Its tensors in memory have the ids from 1 up, in the order in which a run gives their addresses.
class Graph {
 public:
  /// The handle may be null.
  Graph(const Functions& library, Handle handle, const Convolution& convolution);
  /// Its tensors are q, k, v, the result, and in the host's memory the scale and minus infinity.
  Graph(const Functions& library, Handle handle, const Attention& attention);

  /// It is kept in `descriptors`.
  Descriptor make(int kind);

  std::vector<std::shared_ptr<void>> descriptors;
  std::optional<Descriptor> whole;  ///< None if the library does not support it.
  std::int64_t tensor_count = 0;
  bool may_use_tensor_cores = true;  ///< On them float32 would be rounded to TF32.

 private:
  enum class Lies : std::uint8_t { on_device, on_host, nowhere };

  Descriptor add_tensor(DType dtype, const Convolution::Tensor& layout, Lies where);
  std::optional<Descriptor> graph_of(std::span<const Descriptor> operations);

  const Functions& library_;
  Handle handle_;
  std::int64_t latest_virtual_id_ = 100;
};

}  // namespace dnn
}  // namespace kfuse::jit::cuda
