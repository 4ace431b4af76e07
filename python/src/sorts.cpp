#include "python/src/bindings.hpp"

#include <nanobind/stl/pair.h>

namespace kfuse::python {
namespace {

SortOrder to_order(bool descending) {
  return descending ? SortOrder::descending : SortOrder::ascending;
}

}  // namespace

void bind_sorts(nb::module_& module) {
  const auto bind = [&](const char* name, Tensor (*op)(Tensor, std::int64_t, SortOrder),
                        const char* doc) {
    module.def(
        name,
        [op](const TensorLike& x, std::int64_t axis, bool descending) {
          return op(to_tensor(x), axis, to_order(descending));
        },
        "x"_a, "axis"_a = -1, nb::kw_only(), "descending"_a = false, doc);
  };
  bind("sort", sort, "The elements in order along an axis. NaN is more than any number.");
  bind("argsort", argsort, "The positions that would sort x. Equal elements keep their order.");
  module.def(
      "top_k",
      [](const TensorLike& x, std::int64_t k, std::int64_t axis, bool largest) {
        const TopK top = top_k(to_tensor(x), k, axis, to_order(largest));
        return std::pair(top.values, top.indices);
      },
      "x"_a, "k"_a, "axis"_a = -1, nb::kw_only(), "largest"_a = true,
      "The k largest elements along an axis in order, or the smallest, and their positions.");
}

}  // namespace kfuse::python
