#include "python/src/bindings.hpp"

namespace kfuse::python {

Tensor multiply_matrices(const TensorLike& a, const TensorLike& b) {
  return matmul(to_tensor(a, {b}), to_tensor(b, {a}));
}

void bind_products(nb::module_& module) {
  module.def("matmul", multiply_matrices, "x1"_a, "x2"_a,
             "x1 @ x2, as in NumPy. Sums are taken in float32 or wider.");
}

}  // namespace kfuse::python
