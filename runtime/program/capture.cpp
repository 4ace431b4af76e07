#include "runtime/program/capture.hpp"

#include "runtime/inplace/assign.hpp"
#include "runtime/lazy/record.hpp"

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
  const std::uint64_t serial =
      Handles::node("Program", tensor, Handles::state(tape_.engine)).serial;
  tensor_places_[serial] = last_read_.size();
  if (last_read_.size() < tape_.inputs.size()) input_places_[serial] = last_read_.size();
  last_read_.push_back(tape_.steps.empty() ? 0 : tape_.steps.size() - 1);
}

void Capture::define(Size& size) {
  size.id_ = ++sizes_made;
  size_places_.emplace(size.id_, size_places_.size());
}

void Capture::define(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) define(tensor);
}

std::optional<std::size_t> Capture::input_under(const Node& destination) const {
  const Node* base = &destination;
  while (!base->in_memory() && base->context->purpose == Purpose::capture &&
         base->aliasing.has_base())
    base = base->operands[0];
  if (base->in_memory() || base->context->purpose != Purpose::capture) {
    ir::fail(ErrorCode::invalid_argument,
             "eval_into: the destination of shape {} is a constant of the Program that is being "
             "captured, or a view of one. Pass that in as an argument.",
             destination.operation.shape);
  }
  return input_at(*base);
}

std::optional<std::size_t> Capture::input_at(const Node& node) const {
  const auto input = input_places_.find(node.serial);
  return input != input_places_.end() ? std::optional(input->second) : std::nullopt;
}

void Capture::write(std::span<const Assignment> assignments) {
  struct Write {
    Loader<Tensor> destination;
    Loader<Tensor> value;
    bool is_input;
  };
  for (const Assignment& assignment : assignments) {
    const Node& to =
        Handles::node("eval_into", Handles::destination(assignment), Handles::state(tape_.engine));
    check_assignment(context_beside(to), assignment);
  }
  std::vector<Write> writes;
  std::vector<Tensor*> renamed;
  for (const Assignment& assignment : assignments) {
    Tensor& destination = Handles::destination(assignment);
    const Node& node = Handles::node("eval_into", destination);
    // An empty view has no base to tell by, and may not be empty in a run.
    const bool is_empty = ir::element_count(node.operation.shape) == 0;
    tape_.writes_anywhere |= is_empty;
    const std::optional<std::size_t> input = is_empty ? input_at(node) : input_under(node);
    if (input) tape_.inputs[*input].is_written = true;
    const bool is_input = input && !node.aliasing.has_base();
    writes.push_back({loader(destination), loader(Handles::value(assignment)), is_input});
    if (!is_input) renamed.push_back(&destination);
  }
  tape_.steps.push_back({[writes, engine = tape_.engine](Frame& frame) {
    std::vector<Tensor> destinations;
    destinations.reserve(writes.size());
    std::vector<Assignment> loaded;
    for (const Write& write : writes) {
      // The caller's handle is a copy of the input's, and shows only what is written through a
      // view.
      Tensor destination = write.destination(frame);
      destinations.push_back(write.is_input ? slice(std::move(destination), {})
                                            : std::move(destination));
      loaded.emplace_back(destinations.back(), write.value(frame));
    }
    frame.drop_last_reads();  // Any handle that is left has to keep its old value.
    engine.eval_into(loaded);
    for (std::size_t i = 0; i < writes.size(); ++i) {
      if (!writes[i].is_input) frame.add(std::move(destinations[i]));
    }
  }});
  // From here on, such a handle is not the same tensor as its copies.
  const Pause pause;
  for (Tensor* destination : renamed) {
    const bool is_view = Handles::node("eval_into", *destination).aliasing.has_base();
    *destination = is_view ? slice(*destination, {}) : record_contiguous(*destination);
    define(*destination);
  }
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
    const auto [entry, is_new] = constant_places_.try_emplace(&node, tape_.constants.size());
    if (is_new) tape_.constants.push_back(tensor);
    return [place = entry->second](const Frame& frame) { return frame.constants[place]; };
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
