#include "runtime/program/tracing.hpp"

#include "runtime/lazy/record.hpp"
#include "runtime/program/arena.hpp"

#include <unordered_map>

namespace kfuse::runtime {
namespace {

using ir::NodeId;

class Recorder final : public Tracer {
 public:
  Recorder(ContextState& context, Trace& trace) : context_(context), trace_(trace) {
    const std::lock_guard lock(context.mutex);
    first_serial_ = context.take_serials(0);
    context.tracer = this;
  }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() override { context_.tracer = nullptr; }

  /// The next argument.
  Tensor stand_in_for(const Node& real) {
    Storage storage{nullptr,
                    {nullptr, real.in_memory() ? real.storage.placement.strides
                                               : ir::contiguous_strides(real.operation.shape)}};
    const ir::Region region(real.operation.shape, real.operation.dtype, storage.placement);
    const std::size_t lead = region.first - region.begin;
    if (ir::element_count(real.operation.shape) > 0) {
      storage.buffer = add_block(region.end - region.begin, lead, trace_.argument_count);
      storage.placement.data = storage.buffer->data + lead;
    }
    const ir::Operation& like = real.operation;
    Tensor tensor = record_input(
        context_, {.dtype = like.dtype, .operand_dtype = like.dtype, .shape = like.shape},
        std::move(storage));
    known_[Handles::node("Program", tensor).serial] = trace_.argument_count++;
    return tensor;
  }

  void pretend(BoundGraph& bound, std::shared_ptr<const fusion::Plan> plan) override {
    const ir::Structure& graph = bound.graph.structure;
    Pending& segment = pending_.emplace_back(plan, bound);
    const auto use = [&](NodeId id) { block_at(bound.addresses[id]).lifetime.last_step = steps_; };
    const fusion::Pipeline* pipeline = nullptr;
    for (std::size_t left = 0; const fusion::Step& step : plan->steps) {
      // A pipeline's steps all run at once, as do a wave's.
      if (left == 0) {
        ++steps_;
        pipeline = step.pipeline.get();
        left = pipeline != nullptr ? pipeline->steps : step.wave;
      }
      --left;
      for (const NodeId id : step.outputs) {
        if (bound.addresses[id] != nullptr || (pipeline != nullptr && pipeline->hides(id)))
          continue;
        bound.bindings[id].made = add_block(static_cast<std::size_t>(bound.graph.bytes(id)), 0, {});
        bound.addresses[id] = bound.bindings[id].made->data;
      }
      for (const NodeId id : step.reads) {
        if (bound.addresses[id] != nullptr) use(id);
      }
      if (step.kind == fusion::Step::Kind::external) {
        let_outlive_run(bound, step.reads);
        let_outlive_run(bound, step.outputs);
      }
      for (const NodeId id : step.group.members) {
        if (graph[id].op != ir::Op::write) continue;
        const NodeId to = graph.operands(id)[1];
        use(to);
        written_.push_back(
            {bound.graph.operation(to), {bound.addresses[to], bound.graph.input_strides(to)}});
      }
      for (const NodeId id : step.last_reads) {
        if (!bound.bindings[id].keep) bound.bindings[id].made.reset();
      }
    }
    bound.steps_done = plan->steps.size();
    segment.bound.addresses = bound.addresses;
    for (Binding& binding : segment.bound.bindings) {
      binding.given = nullptr;
      if (binding.external != nullptr)
        binding.external = &trace_.externals.emplace_back(*binding.external);
    }
  }

  /// `input_count` includes the constants. Any arguments after those are destinations.
  void finish(std::span<const Tensor> results, std::size_t input_count) {
    for (const Tensor& result : results) {
      const Storage& storage = Handles::node("Program", result).current()->storage;
      if (storage.placement.data != nullptr) block_at(storage.placement.data).outlives_run = true;
    }
    number_blocks();
    for (Pending& each : pending_) {
      if (each.plan->steps.empty()) continue;
      Trace::Segment& segment = trace_.segments.emplace_back(each.plan, std::move(each.bound));
      for (NodeId id = 0; id < segment.bound.addresses.size(); ++id) {
        if (const auto location = locate(segment.bound.addresses[id]))
          segment.locations.emplace_back(id, *location);
      }
    }
    for (const auto& [operation, placement] : written_) {
      if (block_at(placement.data).number.value_or(input_count) < input_count)
        trace_.overwritten.push_back({operation, locate(placement.data), placement.strides});
    }
    for (const Tensor& result : results) add_result(Handles::node("Program", result));
    trace_.recorded = stats.snapshot();
  }

 private:
  struct Block {
    std::uintptr_t begin;
    std::size_t lead;                   ///< From there to what its offsets count from.
    std::optional<std::size_t> number;  ///< Only an argument has one from the start.
    Lifetime lifetime;
    bool outlives_run = false;  ///< It may: a result lies in it, or an external op can hold it.
  };
  struct Pending {
    std::shared_ptr<const fusion::Plan> plan;
    BoundGraph bound;
  };

  std::shared_ptr<jit::Buffer> add_block(std::size_t bytes, std::size_t lead,
                                         std::optional<std::size_t> number) {
    if (bytes > last_address - next_address_)
      ir::fail(ErrorCode::out_of_memory, "allocate: no memory for {} bytes", bytes);
    blocks_.push_back({next_address_, lead, number, {bytes, steps_, steps_}});
    next_address_ += (bytes / 256 + 1) * 256;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return std::make_shared<jit::Buffer>(reinterpret_cast<std::byte*>(blocks_.back().begin), bytes);
  }

  Block& block_at(const std::byte* address) {
    return *std::prev(std::ranges::upper_bound(blocks_, reinterpret_cast<std::uintptr_t>(address),
                                               {}, &Block::begin));
  }

  void let_outlive_run(const BoundGraph& bound, std::span<const NodeId> ids) {
    for (const NodeId id : ids) {
      if (bound.addresses[id] != nullptr) block_at(bound.addresses[id]).outlives_run = true;
    }
  }

  std::optional<Trace::Location> locate(const std::byte* address) {
    if (address == nullptr) return std::nullopt;
    const Block& block = block_at(address);
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(address) - block.begin - block.lead;
    return {{block.number.value_or(0), static_cast<std::int64_t>(offset)}};
  }

  void number_blocks() {
    std::vector<Lifetime> temporaries;
    for (const Block& block : blocks_) {
      if (!block.number && !block.outlives_run) temporaries.push_back(block.lifetime);
    }
    const ArenaLayout arena(temporaries);
    trace_.arena_bytes = arena.bytes;
    auto offset = arena.offsets.begin();
    for (Block& block : blocks_) {
      if (block.number) continue;
      block.number = trace_.argument_count + trace_.blocks.size();
      trace_.blocks.push_back(
          {block.lifetime.bytes, block.outlives_run ? std::nullopt : std::optional(*offset++)});
    }
  }

  void add_result(Node& handle) {
    const Node& node = *handle.current();
    const auto [entry, is_new] =
        known_.try_emplace(handle.serial, trace_.argument_count + trace_.results.size());
    const ir::Placement& placement = node.storage.placement;
    trace_.results.push_back({{node.operation, locate(placement.data), placement.strides},
                              node.aliasing.outcome(first_serial_),
                              is_new ? std::nullopt : std::optional(entry->second)});
    for (const std::uint64_t identity : trace_.results.back().aliasing.lineage)
      trace_.serial_count = std::max(trace_.serial_count, identity + 1);
  }

  static constexpr std::uintptr_t last_address = std::uintptr_t{1} << 62;

  ContextState& context_;
  Trace& trace_;
  std::uint64_t first_serial_ = 0;
  std::uintptr_t next_address_ = last_address / 2;
  std::size_t steps_ = 0;
  std::vector<Block> blocks_;  // By address.
  std::deque<Pending> pending_;
  std::vector<std::pair<ir::Operation, ir::Placement>> written_;
  std::unordered_map<std::uint64_t, std::size_t> known_;  // For `same_as`, by serial.
};

}  // namespace

void make_trace(const Module& module, ContextState& context, std::span<Node* const> arguments,
                std::span<const Size> sizes, const MakeDestination* into, Trace& trace) {
  const Context apart = new_context(context.engine, context.device, Purpose::trace);
  Recorder recorder(Handles::state(apart), trace);
  std::vector<Tensor> stand_ins;
  for (const Node* argument : arguments) stand_ins.push_back(recorder.stand_in_for(*argument));
  const auto inputs = std::span(stand_ins).first(module.function.inputs.size());
  const Context home = share_context(context);
  const MakeDestination into_stand_in = [&](std::size_t i, const Shape& shape, DType dtype) {
    const Context::Scope scope(home);
    const Tensor real = (*into)(i, shape, dtype);
    const Node& node = Handles::node("Program", real);
    trace.destinations.push_back({node.operation, {}, node.storage.placement.strides});
    return recorder.stand_in_for(node);
  };
  const Context::Scope scope(apart);
  const profiling::LabelScope no_label("");  // Each replay has its own around it.
  const std::vector<Tensor> results = module.run(
      {{inputs.begin(), inputs.end()}, sizes, std::span(stand_ins).subspan(inputs.size())},
      into != nullptr ? &into_stand_in : nullptr);
  recorder.finish(results, arguments.size());
}

}  // namespace kfuse::runtime
