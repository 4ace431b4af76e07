#pragma once

#include "jit/cpu/convolution/kernels.hpp"
#include "jit/cpu/product/pieces.hpp"

namespace kfuse::jit::cpu {

/// Runs a convolution's pointwise pieces on boxes, for one thread.
class Mover {
 public:
  /// A piece, with the maps of its first accesses.
  struct Job {
    const Transfer& how;
    std::span<const ir::IndexMap> maps;
    std::int64_t routine;
  };

  /// That `scratch` needs.
  static std::int64_t bytes(const Form& form);

  Mover(const Form& form, const ir::Arguments& arguments, KernelFunction function,
        std::byte* scratch, ir::IndexFault& fault);

  /// Writes a factor's values to the buffer, or runs the epilogue on the sums there.
  void run(const Job& job, const Box& box, const View& buffer) const;

 private:
  /// Some neighbouring dimensions, counted through as one.
  struct Stretch {
    std::size_t dimension = no_dimension;  ///< The innermost of them.
    std::int64_t count = 1;
  };

  static Stretch join(const Job& job, const Box& box, const View& buffer, std::size_t first,
                      std::span<std::size_t>& left);
  void call(const Job& job, const PerDimension& point, Stretch rows, Stretch run,
            Matrix buffer) const;
  void turn(const Job& job, PerDimension point, Stretch rows, Stretch run, Matrix buffer) const;
  void transpose(Matrix from, std::int64_t rows, std::int64_t columns, Matrix to) const;

  const Form& form_;
  KernelFunction function_;
  std::int64_t* frame_;
  Matrix strip_;  // For what is about to be turned round, or has just been.
};

}  // namespace kfuse::jit::cpu
