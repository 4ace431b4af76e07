#include "jit/cuda/driver/blas.hpp"

#include "jit/cuda/driver/library_search.hpp"

#include <numeric>

namespace kfuse::jit::cuda {
namespace {

constexpr std::uint64_t most_workspace_bytes = 32 << 20;  // What NVIDIA advises from Hopper on.

lt::DataType data_type_of(DType dtype) {
  return dtype == DType::float32   ? lt::r_32f
         : dtype == DType::float64 ? lt::r_64f
         : dtype == DType::float16 ? lt::r_16f
                                   : lt::r_16bf;
}

std::uint32_t alignment_of(const BlasMatrix& matrix, std::int64_t most) {
  const auto bytes = static_cast<std::int64_t>(size_of(matrix.dtype));
  return static_cast<std::uint32_t>(std::gcd(
      std::gcd(most, matrix.address), bytes * std::gcd(matrix.column_stride, matrix.batch_stride)));
}

}  // namespace

struct Blas::Library {
  /// The functions of one kind of descriptor.
  template <class... Parameters>
  struct Kind {
    Kind(const SharedLibrary& library, const std::string& name) {
      library.find((name + "Create").c_str(), create);
      library.find((name + "Destroy").c_str(), destroy);
      library.find((name + "SetAttribute").c_str(), set_attribute);
    }

    lt::Status (*create)(Handle*, Parameters...) = nullptr;
    lt::Status (*destroy)(Handle) = nullptr;
    lt::Status (*set_attribute)(Handle, int, const void*, std::size_t) = nullptr;
  };

  Library(const std::string& path, int newest_major) : file("cuBLASLt", path) {
    std::size_t (*runtime_version)() = nullptr;
    file.find("cublasLtGetCudartVersion", runtime_version);
    if (static_cast<int>(runtime_version() / 1000) > newest_major)
      ir::fail(ErrorCode::device_unavailable, "{} is too new for a driver for CUDA {}", path,
               newest_major);
    file.find("cublasLtGetStatusString", status_string);
    file.find("cublasLtCreate", create);
    file.find("cublasLtDestroy", destroy);
    file.find("cublasLtMatmulAlgoGetHeuristic", heuristic);
    file.find("cublasLtMatmul", matmul);
  }

  void check(lt::Status status) const {
    if (status == lt::success) return;
    ir::fail(status == lt::alloc_failed ? ErrorCode::out_of_memory : ErrorCode::device_failed,
             "cuBLASLt failed while multiplying matrices: {}", status_string(status));
  }

  template <class... Parameters>
  [[nodiscard]] std::shared_ptr<void> make(const Kind<Parameters...>& kind,
                                           std::type_identity_t<Parameters>... parameters) const {
    Handle made = nullptr;
    check(kind.create(&made, parameters...));
    return {made, [destroy_it = kind.destroy](Handle descriptor) {
              if (Driver::is_usable()) destroy_it(descriptor);
            }};
  }

  void set(const auto& kind, const std::shared_ptr<void>& descriptor, int attribute,
           auto value) const {
    check(kind.set_attribute(descriptor.get(), attribute, &value, sizeof value));
  }

  SharedLibrary file;
  Kind<lt::ComputeType, lt::DataType> operations{file, "cublasLtMatmulDesc"};
  Kind<lt::DataType, std::uint64_t, std::uint64_t, std::int64_t> layouts{file,
                                                                         "cublasLtMatrixLayout"};
  Kind<> preferences{file, "cublasLtMatmulPreference"};
  const char* (*status_string)(lt::Status) = nullptr;
  lt::Status (*create)(Handle*) = nullptr;
  lt::Status (*destroy)(Handle) = nullptr;
  lt::Status (*heuristic)(Handle, Handle, Handle, Handle, Handle, Handle, Handle, int,
                          lt::Heuristic*, int*) = nullptr;
  lt::Status (*matmul)(Handle, Handle, const void*, std::int64_t, Handle, std::int64_t, Handle,
                       const void*, std::int64_t, Handle, std::int64_t, Handle, const void*, void*,
                       std::size_t, Handle) = nullptr;
};

Blas::Blas(Gpu& gpu, std::filesystem::path path) : gpu_(gpu), path_(std::move(path)) {}

Blas::~Blas() {
  if (handle_ != nullptr) gpu_.clean_up([&] { library_->check(library_->destroy(handle_)); });
}

void Blas::open() {
  const std::lock_guard lock(opening_);
  if (handle_ != nullptr) return;
  std::string failures;
  for (const std::string& candidate : library_candidates(cublaslt_library, path_)) {
    try {
      if (!library_) library_ = std::make_unique<Library>(candidate, gpu_.driver.major_version);
    } catch (const Error& error) {
      failures += fmt::format("\n  {}", error.what());
    }
  }
  if (!library_) {
    ir::fail(ErrorCode::device_unavailable, "matmul: {}{}",
             path_.empty() ? "no usable cuBLASLt was found. Install the CUDA toolkit or the pip "
                             "package nvidia-cublas, or set KFUSE_CUBLASLT to the library."
                           : "KFUSE_CUBLASLT does not name a usable cuBLASLt.",
             failures);
  }
  Handle made = nullptr;
  library_->check(library_->create(&made));
  handle_ = made;
}

std::optional<Blas::Choice> Blas::choose(const Gemm& gemm, std::int64_t alignment, int skipped) {
  require_usable_driver();
  const Gpu::Relaxed relaxed(gpu_);
  open();
  const Library& lib = *library_;
  const auto& [a, b, d] = gemm.matrices;
  Choice choice{d.dtype == DType::float64 ? lib.make(lib.operations, lt::compute_64f, lt::r_64f)
                                          : lib.make(lib.operations, lt::compute_32f, lt::r_32f)};
  lib.set(lib.operations, choice.operation, lt::transpose_a, std::int32_t{a.is_transposed});
  lib.set(lib.operations, choice.operation, lt::transpose_b, std::int32_t{b.is_transposed});
  if (gemm.bias) {
    lib.set(lib.operations, choice.operation, lt::epilogue, lt::epilogue_bias);
    // Only its alignment is looked at.
    lib.set(lib.operations, choice.operation, lt::bias_pointer, std::gcd(alignment, *gemm.bias));
  }
  for (std::size_t i = 0; const BlasMatrix& matrix : gemm.matrices) {
    const std::shared_ptr<void>& layout = choice.layouts[i++] =
        lib.make(lib.layouts, data_type_of(matrix.dtype), static_cast<std::uint64_t>(matrix.rows),
                 static_cast<std::uint64_t>(matrix.columns), matrix.column_stride);
    lib.set(lib.layouts, layout, lt::batch_count, static_cast<std::int32_t>(gemm.batch));
    lib.set(lib.layouts, layout, lt::batch_offset, matrix.batch_stride);
  }
  const std::shared_ptr<void> wishes = lib.make(lib.preferences);
  lib.set(lib.preferences, wishes, lt::most_workspace, most_workspace_bytes);
  lib.set(lib.preferences, wishes, lt::reduction_schemes, lt::reduce_in_compute_type);
  for (int attribute = lt::alignment_a; const BlasMatrix* matrix : {&a, &b, &d, &d})
    lib.set(lib.preferences, wishes, attribute++, alignment_of(*matrix, alignment));
  int count = 0;
  std::vector<lt::Heuristic> best(static_cast<std::size_t>(skipped) + 1);
  const lt::Status status =
      lib.heuristic(handle_, choice.operation.get(), choice.layouts[0].get(),
                    choice.layouts[1].get(), choice.layouts[2].get(), choice.layouts[2].get(),
                    wishes.get(), skipped + 1, best.data(), &count);
  if (status == lt::not_supported || status == lt::arch_mismatch) return std::nullopt;
  lib.check(status);
  if (count > 0) choice.heuristic = best[static_cast<std::size_t>(count - 1)];
  return count > 0 && choice.heuristic.state == lt::success ? std::optional(choice) : std::nullopt;
}

void Blas::multiply(const Gemm& gemm, const Choice& choice, std::byte* workspace,
                    Handle stream) const {
  static constexpr float float_one = 1;
  static constexpr double one = 1;
  static constexpr double zero = 0;  // As a float too.
  const Library& lib = *library_;
  const auto& [a, b, d] = gemm.matrices;
  if (gemm.bias) lib.set(lib.operations, choice.operation, lt::bias_pointer, *gemm.bias);
  lib.check(lib.matmul(handle_, choice.operation.get(),
                       d.dtype == DType::float64 ? static_cast<const void*>(&one) : &float_one,
                       a.address, choice.layouts[0].get(), b.address, choice.layouts[1].get(),
                       &zero, d.address, choice.layouts[2].get(), d.address,
                       choice.layouts[2].get(), choice.heuristic.algorithm.data(), workspace,
                       choice.heuristic.workspace_bytes, stream));
}

}  // namespace kfuse::jit::cuda
