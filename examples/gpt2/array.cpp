#include "array.hpp"

namespace gpt2 {

kfuse::Engine& engine() {
  static kfuse::Engine shared;
  return shared;
}

Array Array::zeros(const Shape& shape) {
  kfuse::Tensor tensor = engine().full(shape, 0.0);
  engine().eval({tensor});
  return Array(std::move(tensor));
}

Array Array::narrow(std::size_t axis, std::int64_t start, std::int64_t length) const {
  std::vector<kfuse::Slice> slices(axis + 1);
  slices[axis] = {start, start + length};
  return Array(slice(tensor_, slices));
}

void copy_all(std::vector<std::pair<Array, Array>> destinations_and_sources) {
  std::vector<kfuse::Assignment> assignments;
  assignments.reserve(destinations_and_sources.size());
  for (auto& [destination, source] : destinations_and_sources)
    assignments.emplace_back(destination.take_out(), source.take_out());
  engine().eval_into(assignments);
}

}  // namespace gpt2
