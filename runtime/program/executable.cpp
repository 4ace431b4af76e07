#include "runtime/program/executable.hpp"

#include "runtime/exec/executor.hpp"
#include "runtime/inplace/settle.hpp"

namespace kfuse::runtime {
namespace {

// A larger arena goes back to the pool after each run, which costs little beside filling it.
constexpr std::size_t kept_arena_bytes = 64 << 10;

}  // namespace

void Executable::find_overwritten(const std::function<std::byte*(std::size_t)>& start_of) {
  regions.clear();
  for (const Trace::Window& window : trace.overwritten) {
    if (!window.location) continue;
    regions.add({window.operation.shape,
                 window.operation.dtype,
                 {start_of(window.location->block) + window.location->offset, window.strides}},
                0);
  }
  regions.sort();
}

void Executable::settle() {
  if (trace.overwritten.empty()) return;
  find_overwritten([&](std::size_t i) { return arguments[i]->storage.placement.data; });
  spared_.clear();
  lineages_.clear();
  for (const Trace::Window& window : trace.overwritten) {
    if (!window.location) continue;
    const Node& input = *arguments[window.location->block];
    spared_.push_back(&input);
    std::ranges::copy(input.aliasing.lineage(), std::back_inserter(lineages_));
  }
  std::ranges::sort(spared_);
  std::ranges::sort(lineages_);
  runtime::settle(context_.engine, regions, {nullptr, spared_, lineages_});
}

void Executable::place_blocks() {
  jit::Queue& queue = *context_.queue;
  if (!arena_ && trace.arena_bytes > 0) arena_ = queue.allocate(trace.arena_bytes);
  buffers_.resize(trace.argument_count + trace.blocks.size());
  for (const Trace::Block& block : trace.blocks) {
    if (block.arena_offset) {
      starts.push_back(arena_->data + *block.arena_offset);
    } else {
      starts.push_back((buffers_[starts.size()] = queue.allocate(block.bytes))->data);
    }
  }
}

void Executable::note_failures(const Trace::Segment& segment) {
  for (const auto& [id, location] : segment.locations) {
    const jit::Failure& failure = segment.bound.failures[id];
    if (!failure.is_possible()) continue;
    failures_[location.block].add(failure);
    if (buffers_[location.block]) buffers_[location.block]->failure = failure;
  }
}

void Executable::run_segment(Trace::Segment& segment) {
  BoundGraph& bound = segment.bound;
  bound.failures.clear();
  for (const auto& [id, location] : segment.locations) {
    if (const auto found = failures_.find(location.block); found != failures_.end())
      bound.fail(id, found->second);
    bound.addresses[id] = starts[location.block] + location.offset;
    if (location.block < trace.argument_count) {
      bound.bindings[id].given =
          arguments.empty() ? nullptr : &arguments[location.block]->storage.buffer;
    } else {
      bound.bindings[id].block = buffers_[location.block] ? &buffers_[location.block] : &arena_;
    }
  }
  bound.outer_label = profiling::LabelScope::current();
  bound.steps_done = 0;
  bound.fault = {};
  const Observer nobody;
  run_through_interrupts(context_.engine, [&] {
    Executor(context_.engine, context_.site(), *segment.plan, bound, segment.launches, nobody)
        .run(segment.plan->steps.size());
  });
  if (!bound.failures.empty()) note_failures(segment);
  if (bound.fault.raised == 0) return;
  const std::lock_guard lock(context_.mutex);
  if (context_.fault.raised == 0) context_.fault = bound.fault;
}

Tensor Executable::make_result(const Trace::Result& result, std::uint64_t first_serial,
                               const Node* argument) const {
  Storage storage{nullptr, {nullptr, result.window.strides}};
  if (const std::optional<Trace::Location>& location = result.window.location) {
    storage.buffer = argument != nullptr ? arguments[location->block]->storage.buffer
                                         : buffers_[location->block];
    storage.placement.data = starts[location->block] + location->offset;
  }
  Tensor tensor;
  std::vector<Node*> no_edges;
  const std::lock_guard lock(context_.mutex);
  Node& node = context_.new_node(result.window.operation);
  tensor = Handles::adopt(node);
  node.aliasing.repeat(result.aliasing, first_serial,
                       argument != nullptr ? &argument->aliasing : nullptr,
                       argument != nullptr && argument->moved_to != nullptr);
  context_.give_memory(node, std::move(storage), no_edges);
  return tensor;
}

void Executable::release() noexcept {
  for (std::shared_ptr<jit::Buffer>& buffer : buffers_) buffer.reset();
  // On a GPU the pool knows when it is free, and whether a CUDA graph refers to it.
  const bool is_held = arena_.use_count() > 1;
  if (trace.arena_bytes > kept_arena_bytes || context_.queue->is_asynchronous() || is_held)
    arena_.reset();
}

void Executable::Release::operator()(Executable* self) const noexcept { self->release(); }

void Executable::run_segments() {
  context_.queue->collect();
  place_blocks();
  context_.engine.stats.add(trace.recorded);
  for (Trace::Segment& segment : trace.segments) {
    try {
      run_segment(segment);
    } catch (...) {
      segment.launches.clear();
      throw;
    }
  }
}

void Executable::run_at_starts() {
  if (!trace.overwritten.empty()) runtime::settle(context_.engine, regions, {});
  const std::unique_ptr<Executable, Release> running(this);
  failures_.clear();
  run_segments();
}

std::vector<Tensor> Executable::run(const std::function<const Tensor&(std::size_t)>& handles) {
  const std::unique_ptr<Executable, Release> running(this);
  starts.clear();
  failures_.clear();
  for (const Node* argument : arguments) {
    const jit::Buffer* buffer = argument->storage.buffer.get();
    if (buffer != nullptr && buffer->failure.is_possible())
      failures_[starts.size()] = buffer->failure;
    starts.push_back(argument->storage.placement.data);
  }
  run_segments();
  std::uint64_t first_serial = 0;
  if (trace.serial_count > 0) {
    const std::lock_guard lock(context_.mutex);
    first_serial = context_.take_serials(trace.serial_count);
  }
  std::vector<Tensor> results;
  results.reserve(trace.results.size());
  for (const Trace::Result& result : trace.results) {
    if (const std::optional<std::size_t> same = result.same_as) {
      results.push_back(*same < arguments.size() ? handles(*same)
                                                 : results[*same - arguments.size()]);
      continue;
    }
    const std::size_t block = result.window.location ? result.window.location->block : SIZE_MAX;
    const Node* argument =
        block < arguments.size() ? &Handles::node("Program", handles(block)) : nullptr;
    results.push_back(make_result(result, first_serial, argument));
  }
  return results;
}

std::size_t Executable::bytes() const {
  constexpr std::size_t node_bytes = sizeof(ir::Node) + sizeof(Binding) + 32;
  std::size_t total = sizeof(Executable) + guards.size() + (arena_ ? arena_->bytes : 0) +
                      trace.results.size() * sizeof(Trace::Result);
  for (const Trace::Segment& segment : trace.segments) {
    total += segment.plan->bytes() + segment.launches.bytes() +
             segment.bound.graph.structure.size() * node_bytes;
  }
  return total;
}

}  // namespace kfuse::runtime
