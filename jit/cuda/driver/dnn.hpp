#pragma once

// cuDNN 9's graph API, which is loaded when a device first meets a convolution. The numbers are its
// header's.

#include "jit/cuda/driver/gpu.hpp"

#include <kfuse/dtype.hpp>

#include <array>
#include <map>
#include <memory>
#include <vector>

namespace kfuse::jit::cuda {

/// What ties an image `x`, weights `w` and a result `y` together, and which of them is to be found.
struct Convolution {
  enum class Kind : std::uint8_t { forward, backward_data, backward_filter };
  struct Tensor {
    std::vector<std::int64_t> extents;  ///< As in NCHW and KCRS.
    std::vector<std::int64_t> strides;  ///< In elements.

    auto operator<=>(const Tensor&) const = default;
  };
  /// Those of `x`, `w` and `y`.
  using Addresses = std::array<std::int64_t, 3>;
  static constexpr std::int64_t alignment = 16;

  Kind kind = Kind::forward;
  DType dtype = DType::float32;
  std::array<Tensor, 3> tensors = {};
  std::vector<std::int64_t> strides = {};
  std::vector<std::int64_t> dilations = {};
  std::vector<std::int64_t> before = {};
  std::vector<std::int64_t> after = {};

  auto operator<=>(const Convolution&) const = default;
};

class DnnLibrary {
 public:
  struct Plan {
    std::vector<std::shared_ptr<void>>
        descriptors;  ///< The plan's is last, and rests on the others.
    std::size_t workspace_bytes = 0;
  };

  explicit DnnLibrary(const std::string& path);
  ~DnnLibrary();

  /// Null if it has no engine that sums in float32 or wider, and in one order. It is for the
  /// handle's device, or without a handle for the one whose properties are given as JSON.
  [[nodiscard]] std::shared_ptr<const Plan> plan(const Convolution& convolution, Handle handle,
                                                 std::string_view properties = {}) const;
  void run(const Plan& plan, const Convolution::Addresses& addresses, std::byte* workspace,
           Handle handle, Handle stream) const;
  [[nodiscard]] Handle make_handle() const;
  void destroy(Handle handle) const;

 private:
  struct Functions;
  class Descriptor;

  std::unique_ptr<const Functions> functions_;
};

/// One device's use of the library. Thread-safe.
class Dnn {
 public:
  Dnn(Gpu& gpu, std::filesystem::path path) : gpu_(gpu), path_(std::move(path)) {}
  Dnn(const Dnn&) = delete;
  Dnn& operator=(const Dnn&) = delete;
  ~Dnn();

  /// Null also if the library is not installed.
  std::shared_ptr<const DnnLibrary::Plan> plan(const Convolution& convolution);
  /// The device's context must be current.
  void run(const DnnLibrary::Plan& plan, const Convolution::Addresses& addresses,
           std::byte* workspace, Handle stream);

 private:
  bool open();

  Gpu& gpu_;
  std::filesystem::path path_;
  std::mutex mutex_;  // A handle serves one call at a time.
  bool has_searched_ = false;
  std::unique_ptr<const DnnLibrary> library_;
  Handle handle_ = nullptr;
  std::map<Convolution, std::shared_ptr<const DnnLibrary::Plan>> plans_;
};

}  // namespace kfuse::jit::cuda
