#pragma once

// cuBLASLt, which is loaded when a device first multiplies matrices. The numbers are its header's.

#include "jit/cuda/driver/gpu.hpp"

#include <kfuse/dtype.hpp>

#include <array>
#include <memory>
#include <optional>

namespace kfuse::jit::cuda {

namespace lt {
// NOLINTBEGIN(performance-enum-size): they are passed to C.
enum Status : int { success = 0, alloc_failed = 3, arch_mismatch = 8, not_supported = 15 };
enum DataType : int { r_32f = 0, r_64f = 1, r_16f = 2, r_16bf = 14 };
enum ComputeType : int { compute_32f = 68, compute_64f = 70 };  // Never TF32.
enum LayoutAttribute : int { batch_count = 5, batch_offset = 6 };
enum MatmulAttribute : int { transpose_a = 3, transpose_b = 4, epilogue = 7, bias_pointer = 8 };
enum Preference : int { most_workspace = 1, reduction_schemes = 3, alignment_a = 5 };  // To D's.
// NOLINTEND(performance-enum-size)
inline constexpr std::uint32_t epilogue_bias = 4;
inline constexpr std::uint32_t reduce_in_compute_type = 2;
inline constexpr std::size_t workspace_alignment = 256;

struct Heuristic {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  Status state;
  std::array<std::int32_t, 5> unused;
};
}  // namespace lt

/// A batch of column-major matrices. Strides are in elements.
struct BlasMatrix {
  DType dtype = DType::float32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t column_stride = 0;
  std::int64_t batch_stride = 0;
  bool is_transposed = false;  ///< The product takes its transpose.
  std::int64_t address = 0;
};

/// `d = a b`, and a bias for each row of `d` if that has an address.
struct Gemm {
  std::array<BlasMatrix, 3> matrices;  ///< a, b and d.
  std::int64_t batch = 1;
  std::optional<std::int64_t> bias = std::nullopt;
};

/// One device's use of the library. Thread-safe.
class Blas {
 public:
  /// A Gemm's descriptors, and the algorithm that the library prefers for it.
  struct Choice {
    std::shared_ptr<void> operation;
    std::array<std::shared_ptr<void>, 3> layouts;
    lt::Heuristic heuristic{};
  };

  Blas(Gpu& gpu, std::filesystem::path path);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  /// It holds for any addresses that are as well aligned, up to `alignment`. Nothing if the library
  /// has no algorithm. `skipped` passes over so many of those that it prefers, if it has more.
  std::optional<Choice> choose(const Gemm& gemm, std::int64_t alignment, int skipped = 0);
  /// The device's context must be current.
  void multiply(const Gemm& gemm, const Choice& choice, std::byte* workspace, Handle stream) const;

 private:
  struct Library;

  void open();

  Gpu& gpu_;
  std::filesystem::path path_;
  std::mutex opening_;
  std::unique_ptr<const Library> library_;
  Handle handle_ = nullptr;
};

}  // namespace kfuse::jit::cuda
