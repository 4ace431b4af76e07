#pragma once

// How a sum of products is handed to cuBLASLt. What the library cannot read or write as it lies
// goes through scratch memory, by an ordinary kernel.
//
//   before:  out[m, n] = gelu(sum over k of (x[m, k] * float(w[n, k])) + bias[n])
//   after:   t1 = float(w);  t2 = gemm(x, t1);  out = gelu(t2 + bias)

#include "ir/products.hpp"
#include "jit/cuda/driver/blas.hpp"
#include "jit/cuda/driver/dnn.hpp"

namespace kfuse::jit::cuda {

struct Recipe {
  /// Some way from where an access of the whole kernel starts, or else into the scratch memory.
  struct Place {
    std::optional<std::size_t> access;
    std::int64_t offset = 0;
  };
  struct Launch {
    ir::Kernel kernel;
    ir::Arguments arguments;
    std::vector<Place> places;  ///< By access.
  };
  struct Term {
    Gemm gemm;
    std::array<Place, 3> places;
    std::optional<std::size_t> bias_access = std::nullopt;
  };
  struct Convolving {
    Convolution convolution;
    std::array<Place, 4> places;
    Convolution::Addresses addresses{};
  };

  std::vector<Launch> kernels;
  std::size_t factor_count = 0;  ///< Those that come before the terms. Any other is the epilogue.
  std::vector<Term> terms;       ///< None if its one kernel does everything, or cuDNN multiplies.
  std::optional<Convolving> convolving = std::nullopt;
  std::int64_t scratch_bytes = 0;

  /// Fills in the addresses.
  void bind(const ir::Arguments& whole, const std::byte* scratch);
  [[nodiscard]] std::string describe() const;
};

/// The library has algorithms for every plain Gemm, but not always for 16-bit floats or a bias.
enum class Demands : std::uint8_t { any, plain };

/// Null if an ordinary reduction suits it better, as it does a matrix and a vector.
std::unique_ptr<Recipe> make_recipe(const ir::Kernel& kernel, const ir::Arguments& arguments,
                                    Demands demands = Demands::any);
/// The same for cuDNN. Null if the kernel is no convolution that it has.
std::unique_ptr<Recipe> make_convolution_recipe(const ir::Kernel& kernel,
                                                const ir::Arguments& arguments,
                                                Demands demands = Demands::any);

}  // namespace kfuse::jit::cuda
