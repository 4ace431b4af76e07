#include "runtime/program/replay.hpp"

#include "runtime/exec/host_time.hpp"
#include "runtime/lazy/current_context.hpp"
#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/reading.hpp"
#include "runtime/program/guards.hpp"
#include "runtime/program/tracing.hpp"

#include <malloc.h>

namespace kfuse::runtime {
namespace {

constexpr std::size_t max_seen_guards = 4096;
constexpr std::uint64_t most_vain_traces = 8;

/// What is kept for each new size is small, and malloc puts it between the host's tensors. The
/// holes that those leave then never join, and lengths that grow fit in none of them. So their
/// pages go back to the system.
void release_holes_now_and_then() {
  constexpr std::uint64_t new_sizes_between = 64;
  static std::atomic<std::uint64_t> new_sizes = 0;
  if (++new_sizes % new_sizes_between == 0) malloc_trim(0);
}

struct Unclaim {
  void operator()(Executable* executable) const noexcept {
    executable->destinations.clear();
    executable->is_busy.store(false, std::memory_order_release);
  }
};

using Claim = std::unique_ptr<Executable, Unclaim>;

/// Null if it is running on another thread that has its context, or has called the host.
Claim claim(Executable& executable) {
  return Claim(executable.is_busy.exchange(true, std::memory_order_acquire) ? nullptr
                                                                            : &executable);
}

void count_replay(const Module& module, EngineState& engine) {
  engine.stats.add(&FusionStatsSnapshot::replays);
  if (module.traces_since_replay.load(std::memory_order_relaxed) != 0)
    module.traces_since_replay = 0;
}

ArgumentLayout layout_of(const Node& node) {
  return {node.operation.shape, node.storage.placement.strides, node.storage.placement.data};
}

/// One call. Its arguments are the inputs and then the constants.
class Replay {
 public:
  Replay(const Module& module, std::span<const Tensor> inputs, std::span<const Size> sizes,
         const MakeDestination* into)
      : module_(module),
        inputs_(inputs),
        sizes_(sizes),
        into_(into),
        engine_(Handles::state(module.engine)),
        context_(inputs.empty() ? current_context(engine_) : context_beside("Program", inputs[0])),
        guards_(module, context_, sizes, into != nullptr) {}

  /// Nothing, with nothing written, if it has to be played.
  std::optional<std::vector<Tensor>> run() {
    if (!put_arguments_in_memory() || !can_write_in_place()) return std::nullopt;
    const HostTime time(engine_, HostTime::launching);
    const auto layout = [&](std::size_t i) { return layout_of(*current(i)); };
    const std::uint64_t hash = guards_.hash(layout);
    std::shared_ptr<Executable> executable = guards_.find_recent(hash);
    bool is_new = false;
    if (!executable || !guards_.are_those_of(*executable, layout)) {
      std::string key = guards_.key(layout);
      executable = std::const_pointer_cast<Executable>(engine_.executables.find(key));
      is_new = !executable;
      if (is_new && !is_worth_tracing(hash)) return std::nullopt;
      if (is_new) {
        executable = std::make_shared<Executable>(context_, std::move(key));
      } else {
        guards_.remember(hash, executable);
      }
    }
    const Claim claimed = claim(*executable);
    if (!claimed) return std::nullopt;
    std::optional<std::vector<Tensor>> results = run_claimed(*executable, is_new);
    if (results && is_new) {
      engine_.fit_executables();
      engine_.executables.insert(executable->guards, executable);
      guards_.remember(hash, executable);
    }
    return results;
  }

 private:
  [[nodiscard]] std::size_t count() const { return guards_.count(); }
  [[nodiscard]] const Tensor& handle(std::size_t i) const {
    return i < inputs_.size() ? inputs_[i] : module_.constants[i - inputs_.size()];
  }
  [[nodiscard]] Node* current(std::size_t i) const {
    return Handles::node("Program", handle(i)).current();
  }

  /// A lazy argument is fused with the program the first time. If it comes again, it is evaluated.
  bool put_arguments_in_memory() {
    bool are_all = true;
    for (std::size_t i = 0; i < count(); ++i) {
      Node& node = Handles::node("Program", handle(i));
      if (node.context->device != context_.device) return false;
      if (node.in_memory()) continue;
      if (node.was_argument.exchange(true)) {
        const Yielding yielding(engine_);
        evaluate_for(context_, node);
      }
      are_all = are_all && node.in_memory();
    }
    return are_all;
  }

  /// A trace takes each input that it writes to be plain memory.
  [[nodiscard]] bool can_write_in_place() const {
    for (std::size_t i = 0; i < count(); ++i) {
      if (!guards_.is_written(i)) continue;
      const Node& node = Handles::node("Program", handle(i));
      const Node& memory = *current(i);
      if (node.aliasing.is_detached() || (&node != &memory && node.aliasing.has_base()) ||
          memory.aliasing.is_guest() || (memory.storage.buffer && memory.storage.buffer->read_only))
        return false;
    }
    return true;
  }

  /// Sizes that never come again, as a sequence's length, would only pay for tracing and fill the
  /// cache.
  [[nodiscard]] bool is_worth_tracing(std::uint64_t hash) const {
    if (!engine_.config().cache_enabled) return false;
    const bool is_first = !module_.has_run.exchange(true);
    if (!is_first) release_holes_now_and_then();
    if (module_.check_built) return true;
    // If twice running has not led to a third time of late, it waits for the third.
    if (module_.latest_sighting.exchange(hash) == hash &&
        module_.traces_since_replay >= most_vain_traces) {
      module_.latest_sighting = 0;
      return false;
    }
    const std::lock_guard lock(context_.mutex);
    if (context_.seen_guards.size() == max_seen_guards) context_.seen_guards.clear();
    if (context_.seen_guards.insert(hash).second && !is_first) return false;
    ++module_.traces_since_replay;
    return true;
  }

  /// Returns whether they lie as the traced ones did.
  bool make_destinations(Executable& executable) const {
    for (const Trace::Window& like : executable.trace.destinations) {
      const Tensor& made = executable.destinations.emplace_back(
          (*into_)(executable.destinations.size(), like.operation.shape, like.operation.dtype));
      Node& node = Handles::node("Program", made, context_);
      if (!guards_.can_deliver(like, layout_of(node))) return false;
      executable.arguments.push_back(&node);
    }
    return true;
  }

  std::optional<std::vector<Tensor>> run_claimed(Executable& executable, bool is_new) const {
    // Another thread's overwrite may move an argument at any time until it is being read.
    std::vector<Node*>& arguments = executable.arguments;
    arguments.clear();
    for (std::size_t i = 0; i < count(); ++i) arguments.push_back(current(i));
    executable.known_starts.clear();
    const auto layout = [&](std::size_t i) { return layout_of(*arguments[i]); };
    const auto region = [&](std::size_t i) { return arguments[i]->region(); };
    if (!guards_.are_those_of(executable, layout) ||
        !guards_.are_written_apart(executable.regions, region))
      return std::nullopt;
    if (is_new) make_trace(module_, context_, arguments, sizes_, into_, executable.trace);
    if (!make_destinations(executable)) return std::nullopt;

    const Yielding yielding(engine_);
    executable.settle();
    const Reading reading({arguments.data(), count()});
    if (std::ranges::any_of(arguments, [](const Node* node) { return node->moved_to != nullptr; }))
      return std::nullopt;
    if (!is_new) count_replay(module_, engine_);
    return executable.run([this](std::size_t i) -> const Tensor& { return handle(i); });
  }

  const Module& module_;
  std::span<const Tensor> inputs_;
  std::span<const Size> sizes_;
  const MakeDestination* into_;
  EngineState& engine_;
  ContextState& context_;
  Guards guards_;
};

}  // namespace

std::vector<Tensor> run_program(const Module& module, std::vector<Tensor> inputs,
                                std::span<const Size> sizes, const MakeDestination* into) {
  if (std::optional<std::vector<Tensor>> results = Replay(module, inputs, sizes, into).run()) {
    Handles::state(module.engine).instruments.follow_up();
    return std::move(*results);
  }
  return module.run({std::move(inputs), sizes, module.constants}, into);
}

bool replay_on_views(const Module& module, std::span<const MemoryView> inputs,
                     std::span<const Size> sizes, const detail::MakePlace& make_place) {
  EngineState& engine = Handles::state(module.engine);
  ContextState& context = current_context(engine);
  // A GPU's queue has to be told of each input, to keep other streams in order.
  if (!module.constants.empty() || context.queue->is_asynchronous()) return false;
  {
    const HostTime time(engine, HostTime::launching);
    const Guards guards(module, context, sizes, true);
    const auto layout = [&](std::size_t i) {
      return ArgumentLayout{inputs[i].shape, inputs[i].strides, inputs[i].data};
    };
    const std::shared_ptr<Executable> executable = guards.find_recent(guards.hash(layout));
    if (!executable || !guards.are_those_of(*executable, layout)) return false;
    const Claim claimed = claim(*executable);
    if (!claimed) return false;

    const auto start_of = [](const MemoryView& view) { return static_cast<std::byte*>(view.data); };
    if (!std::ranges::equal(executable->known_starts, inputs, {}, {}, start_of)) {
      const auto region = [&](std::size_t i) {
        return ir::Region(inputs[i].shape, inputs[i].dtype,
                          {start_of(inputs[i]), inputs[i].strides});
      };
      executable->known_starts.clear();
      if (!guards.are_written_apart(executable->regions, region)) return false;
      std::ranges::transform(inputs, std::back_inserter(executable->known_starts), start_of);
      executable->find_overwritten([&](std::size_t i) { return start_of(inputs[i]); });
    }
    executable->arguments.clear();
    executable->starts = executable->known_starts;
    for (const Trace::Window& like : executable->trace.destinations) {
      const MemoryView made = make_place(executable->starts.size() - inputs.size(),
                                         like.operation.shape, like.operation.dtype);
      if (!guards.can_deliver(like, {made.shape, made.strides, made.data})) return false;
      executable->starts.push_back(start_of(made));
    }
    const Yielding yielding(engine);
    count_replay(module, engine);
    executable->run_at_starts();
  }
  engine.instruments.follow_up();
  return true;
}

}  // namespace kfuse::runtime
