#include "runtime/inplace/deliver.hpp"

#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/record.hpp"

#include <algorithm>
#include <numeric>

namespace kfuse::runtime {
namespace {

const Storage& storage_of(const Tensor& tensor) { return Handles::node("Program", tensor).storage; }

Dims outermost_first(const Strides& strides) {
  std::vector<std::int64_t> axes(strides.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](std::int64_t axis) {
    return std::pair(-strides[static_cast<std::size_t>(axis)], axis);
  });
  return axes;
}

}  // namespace

void deliver(const Engine& engine, std::vector<Tensor> values, std::vector<Tensor> destinations) {
  if (values.empty()) return;
  std::vector<Target> targets;
  for (std::size_t i = 0; i < values.size(); ++i) {
    Tensor& destination = destinations[i];
    if (!ir::is_contiguous(destination.shape(), storage_of(destination).placement.strides)) {
      const Dims order = outermost_first(storage_of(destination).placement.strides);
      destination = permute_dims(std::move(destination), order);
      values[i] = permute_dims(std::move(values[i]), order);
    }
    values[i] = record_contiguous(std::move(values[i]));
    const Storage& storage = storage_of(destination);
    const bool fits = storage.buffer && storage.buffer->data == storage.placement.data &&
                      ir::is_contiguous(destination.shape(), storage.placement.strides);
    targets.push_back(
        {&Handles::node("Program", values[i]), Need::stored, fits ? &storage.buffer : nullptr});
  }
  evaluate(*targets[0].node->context, targets);
  // What is left is an input, or repeats another result.
  std::vector<Assignment> copies;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (storage_of(values[i]).placement.data != storage_of(destinations[i]).placement.data)
      copies.emplace_back(std::move(destinations[i]), std::move(values[i]));
  }
  engine.eval_into(copies);
}

}  // namespace kfuse::runtime
