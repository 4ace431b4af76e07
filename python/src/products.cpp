#include "python/src/bindings.hpp"

namespace kfuse::python {

Tensor multiply_matrices(const TensorLike& a, const TensorLike& b) {
  return matmul(to_tensor(a, {b}), to_tensor(b, {a}));
}

void bind_products(nb::module_& module) {
  module.def("matmul", multiply_matrices, "x1"_a, "x2"_a,
             "x1 @ x2, as in NumPy. Sums are taken in float32 or wider.");
  module.def(
      "attention",
      [](const TensorLike& q, const TensorLike& k, const TensorLike& v,
         const std::optional<TensorLike>& mask, bool causal, std::optional<double> scale) {
        const Beside all = {q, k, v, mask.value_or(q)};
        return attention(to_tensor(q, all), to_tensor(k, all), to_tensor(v, all),
                         mask ? std::optional(to_tensor(*mask, all)) : std::nullopt,
                         causal ? Causal::yes : Causal::no, scale);
      },
      "q"_a, "k"_a, "v"_a, nb::kw_only(), "mask"_a = nb::none(), "causal"_a = false,
      "scale"_a = nb::none(),
      "softmax(q @ k.mT * scale + mask) @ v, on axes [..., heads, positions, width].\n\n"
      "k and v may have fewer heads. A bool mask is true for what is seen. With causal, the "
      "queries "
      "are the last positions of the keys.");
}

}  // namespace kfuse::python
