#include "runtime/program/capture.hpp"

#include <atomic>

namespace kfuse::runtime {
namespace {

std::atomic<std::uint64_t> sizes_made = 0;

[[noreturn]] void refuse_foreign(std::string_view what) {
  ir::fail(ErrorCode::invalid_argument,
           "Program: {} of another capture was used. Pass it in as an argument.", what);
}

}  // namespace

void Capture::define(const Tensor& tensor) {
  tensor_places_[Handles::node("Program", tensor, Handles::state(tape_.engine)).serial] =
      last_read_.size();
  last_read_.push_back(tape_.steps.empty() ? 0 : tape_.steps.size() - 1);
}

void Capture::define(Size& size) {
  size.id_ = ++sizes_made;
  size_places_.emplace(size.id_, size_places_.size());
}

void Capture::define(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) define(tensor);
}

void Capture::finish(const std::vector<Tensor>& results) {
  tape_.results = loader(results);
  for (std::size_t place = 0; place < last_read_.size(); ++place) {
    if (last_read_[place] < tape_.steps.size())
      tape_.steps[last_read_[place]].last_reads.push_back(place);
  }
}

Capture::Loader<Tensor> Capture::loader(const Tensor& tensor) {
  const Node& node = Handles::node("Program", tensor, Handles::state(tape_.engine));
  const auto found = tensor_places_.find(node.serial);
  if (found == tensor_places_.end()) {
    if (node.context->purpose == Purpose::capture && !node.in_memory()) refuse_foreign("a tensor");
    return [tensor](const Frame&) { return tensor; };
  }
  last_read_[found->second] = tape_.steps.size();
  return [place = found->second](const Frame& frame) { return frame.tensors[place]; };
}

Capture::Loader<Size> Capture::loader(const Size& size) {
  if (!size.is_captured()) return [size](const Frame&) { return size; };
  const auto found = size_places_.find(size.id_);
  if (found == size_places_.end()) refuse_foreign("a size");
  return [place = found->second](const Frame& frame) { return frame.sizes[place]; };
}

Capture::Loader<Operand> Capture::loader(const Operand& operand) {
  if (Handles::scalar(operand)) return [operand](const Frame&) { return operand; };
  Operand copy = operand;
  return loader(Handles::tensor(copy));
}

Capture::Loader<ExternalInput> Capture::loader(const ExternalInput& input) {
  return [tensor = loader(input.tensor), layout = input.layout](const Frame& frame) {
    return ExternalInput{tensor(frame), layout};
  };
}

Capture::Loader<sized::Slice> Capture::loader(const sized::Slice& slice) {
  return [start = loader(slice.start), stop = loader(slice.stop), step = loader(slice.step)](
             const Frame& frame) { return sized::Slice{start(frame), stop(frame), step(frame)}; };
}

Capture::Loader<sized::Output> Capture::loader(const sized::Output& output) {
  return [shape = loader(output.shape), dtype = output.dtype](const Frame& frame) {
    return sized::Output{shape(frame), dtype};
  };
}

}  // namespace kfuse::runtime
