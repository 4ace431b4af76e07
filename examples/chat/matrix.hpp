#pragma once

#include <kfuse/kfuse.hpp>

#include <functional>
#include <vector>

namespace chat {

using kfuse::Tensor;
using Tensors = std::vector<Tensor>;

/// Weights as they lie in memory. What `unpack` records is fused into the product that reads them.
struct Matrix {
  static constexpr std::int64_t group = 32;

  Tensors parts;  ///< Each has the matrix's rows on its first axis.
  std::function<Tensor(const Tensors&)> unpack = [](const Tensors& all) { return all[0]; };
  bool is_in_steps = false;  ///< Whether it is integers times a scale for each `group` of a row.

  [[nodiscard]] Tensor whole() const { return unpack(parts); }
  [[nodiscard]] Tensor rows(const Tensor& indices) const {
    Tensors some;
    for (const Tensor& part : parts) some.push_back(take(part, indices, 0));
    return unpack(some);
  }
};

}  // namespace chat
