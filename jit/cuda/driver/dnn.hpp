#pragma once

// cuDNN, which is loaded when a device first has work for it.

#include "jit/cuda/driver/dnn_graphs.hpp"
#include "jit/cuda/driver/gpu.hpp"

#include <map>
#include <variant>

namespace kfuse::jit::cuda {

using DnnWork = std::variant<Convolution, Attention>;

class DnnLibrary {
 public:
  struct Plan {
    /// The plan's is last, and rests on the others.
    std::vector<std::shared_ptr<void>> descriptors;
    std::int64_t tensor_count = 0;
    std::size_t workspace_bytes = 0;
  };

  explicit DnnLibrary(const std::string& path) : functions_(path) {}

  /// Null if it has no engine that sums in float32 or wider, and in one order. It is for the
  /// handle's device, or without a handle for the one whose properties are given as JSON.
  [[nodiscard]] std::shared_ptr<const Plan> plan(const DnnWork& work, Handle handle,
                                                 std::string_view properties = {}) const;
  /// How many engines `plan` would try. Unlike that, this loads no kernel.
  [[nodiscard]] std::size_t count_engines(const DnnWork& work, std::string_view properties) const;
  /// See dnn::Graph for the order of the addresses. Any that are too many are ignored.
  void run(const Plan& plan, std::span<const std::int64_t> addresses, std::byte* workspace,
           Handle handle, Handle stream) const;
  [[nodiscard]] Handle make_handle() const;
  void destroy(Handle handle) const;

 private:
  class Search;

  dnn::Functions functions_;
};

/// One device's use of the library. Thread-safe.
class Dnn {
 public:
  Dnn(Gpu& gpu, std::filesystem::path path) : gpu_(gpu), path_(std::move(path)) {}
  Dnn(const Dnn&) = delete;
  Dnn& operator=(const Dnn&) = delete;
  ~Dnn();

  /// Null also if the library is not installed.
  std::shared_ptr<const DnnLibrary::Plan> plan(const DnnWork& work);
  /// The device's context must be current.
  void run(const DnnLibrary::Plan& plan, std::span<const std::int64_t> addresses,
           std::byte* workspace, Handle stream);
  /// See `Backend::take_whole`.
  std::optional<WholeOp> take_whole(const Attention& attention, float scale);

 private:
  bool open();

  Gpu& gpu_;
  std::filesystem::path path_;
  std::mutex mutex_;  // A handle serves one call at a time.
  bool has_searched_ = false;
  std::unique_ptr<const DnnLibrary> library_;
  Handle handle_ = nullptr;
  std::map<DnnWork, std::shared_ptr<const DnnLibrary::Plan>> plans_;
};

}  // namespace kfuse::jit::cuda
