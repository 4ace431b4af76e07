#include "runtime/program/replay.hpp"

#include "runtime/exec/host_time.hpp"
#include "runtime/lazy/current_context.hpp"
#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/reading.hpp"
#include "runtime/program/tracing.hpp"

#include <bit>
#include <cstring>

namespace kfuse::runtime {
namespace {

constexpr std::size_t recent_count = 512;
constexpr std::size_t max_seen_guards = 4096;

struct Unclaim {
  void operator()(Executable* executable) const noexcept {
    executable->destinations.clear();
    executable->is_busy.store(false, std::memory_order_release);
  }
};

std::uintptr_t address_of(const Node& node) {
  return reinterpret_cast<std::uintptr_t>(node.storage.placement.data);
}

/// One call. Its arguments are the inputs and then the constants.
class Replay {
 public:
  Replay(const Tape& tape, std::span<const Tensor> inputs, std::span<const Size> sizes,
         const detail::MakeDestination* into)
      : tape_(tape),
        inputs_(inputs),
        sizes_(sizes),
        into_(into),
        engine_(Handles::state(tape.engine)),
        context_(inputs.empty() ? current_context(engine_) : context_beside("Program", inputs[0])),
        alignments_{context_.backend.alignment(false), context_.backend.alignment(true)} {}

  /// Nothing, with nothing written, if it has to be left to the tape.
  std::optional<std::vector<Tensor>> run() {
    if (!put_arguments_in_memory() || !can_write_in_place()) return std::nullopt;
    const HostTime time(engine_, HostTime::launching);
    std::uint64_t hash = 0;
    for_each_guard(
        [&](std::size_t i) { return current(i); },
        [&](std::uint64_t word) { hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15; });
    recent_place_ = (hash >> 32) % recent_count;
    std::shared_ptr<Executable> executable = find_recent();
    bool is_new = false;
    if (!executable || !meets(*executable, [&](std::size_t i) { return current(i); })) {
      std::string key;
      for_each_guard([&](std::size_t i) { return current(i); },
                     [&](std::uint64_t word) {
                       key.append(reinterpret_cast<const char*>(&word), sizeof word);
                     });
      executable = std::const_pointer_cast<Executable>(engine_.executables.find(key));
      is_new = !executable;
      if (is_new && !is_worth_tracing(hash)) return std::nullopt;
      if (is_new) {
        executable = std::make_shared<Executable>(context_, std::move(key));
      } else {
        remember(executable);
      }
    }
    // It may be running on another thread that has this context, or have called the host.
    if (executable->is_busy.exchange(true, std::memory_order_acquire)) return std::nullopt;
    const std::unique_ptr<Executable, Unclaim> claim(executable.get());
    std::optional<std::vector<Tensor>> results = run_claimed(*executable, is_new);
    if (results && is_new) {
      engine_.fit_executables();
      engine_.executables.insert(executable->guards, executable);
      remember(executable);
    }
    return results;
  }

 private:
  [[nodiscard]] std::size_t count() const { return inputs_.size() + tape_.constants.size(); }
  [[nodiscard]] const Tensor& handle(std::size_t i) const {
    return i < inputs_.size() ? inputs_[i] : tape_.constants[i - inputs_.size()];
  }
  [[nodiscard]] Node* current(std::size_t i) const {
    return Handles::node("Program", handle(i)).current();
  }
  [[nodiscard]] bool is_written(std::size_t i) const {
    return tape_.writes_anywhere || (i < inputs_.size() && tape_.inputs[i].is_written);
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
      if (!is_written(i)) continue;
      const Node& node = Handles::node("Program", handle(i));
      const Node& memory = *current(i);
      if (node.aliasing.is_detached() || (&node != &memory && node.aliasing.has_base()) ||
          memory.aliasing.is_guest() || (memory.storage.buffer && memory.storage.buffer->read_only))
        return false;
    }
    return true;
  }

  /// It also takes no other argument to share that memory.
  [[nodiscard]] bool written_inputs_are_apart(Executable& executable) const {
    ir::RegionSet& written = executable.regions;
    written.clear();
    for (std::uint32_t i = 0; i < count(); ++i) {
      if (is_written(i)) written.add(executable.arguments[i]->region(), i);
    }
    if (written.empty()) return true;
    written.sort();
    bool are_apart = true;
    for (std::size_t i = 0; i < count(); ++i) {
      written.for_each_overlap(
          executable.arguments[i]->region(),
          [&](const ir::Region&, std::uint32_t other) { are_apart &= other == i; });
    }
    return are_apart;
  }

  /// All that an executable depends on, as words.
  void for_each_guard(const auto& argument, const auto& visit) const {
    visit(tape_.id);
    visit(reinterpret_cast<std::uintptr_t>(&context_));
    visit(2 * engine_.config_version() + (into_ != nullptr ? 1 : 0));
    for (const Size& size : sizes_) visit(static_cast<std::uint64_t>(size.example()));
    for (std::size_t i = 0; i < count(); ++i) {
      const Node& node = *argument(i);
      for (const std::int64_t extent : node.operation.shape)
        visit(static_cast<std::uint64_t>(extent));
      for (const std::int64_t stride : node.storage.placement.strides)
        visit(static_cast<std::uint64_t>(stride));
      visit(address_of(node) & (alignments_[is_written(i) ? 1 : 0] - 1));
    }
  }

  [[nodiscard]] bool meets(const Executable& executable, const auto& argument) const {
    std::string_view rest = executable.guards;
    bool is_equal = true;
    for_each_guard(argument, [&](std::uint64_t word) {
      is_equal = is_equal && rest.size() >= sizeof word &&
                 std::memcmp(rest.data(), &word, sizeof word) == 0;
      if (is_equal) rest.remove_prefix(sizeof word);
    });
    return is_equal;
  }

  [[nodiscard]] std::shared_ptr<Executable> find_recent() const {
    const std::lock_guard lock(context_.mutex);
    return context_.recent_executables.empty() ? nullptr
                                               : context_.recent_executables[recent_place_].lock();
  }

  void remember(const std::shared_ptr<Executable>& executable) const {
    const std::lock_guard lock(context_.mutex);
    context_.recent_executables.resize(recent_count);
    context_.recent_executables[recent_place_] = executable;
  }

  /// Sizes that never come again, as a sequence's length, would only pay for tracing and fill the
  /// cache.
  [[nodiscard]] bool is_worth_tracing(std::uint64_t hash) const {
    if (!engine_.config().cache_enabled) return false;
    const bool is_first = !tape_.has_run.exchange(true);
    const std::lock_guard lock(context_.mutex);
    if (context_.seen_guards.size() == max_seen_guards) context_.seen_guards.clear();
    return !context_.seen_guards.insert(hash).second || is_first;
  }

  /// Returns whether they lie as the traced ones did.
  bool make_destinations(Executable& executable) const {
    for (const Trace::Window& like : executable.trace.destinations) {
      const Tensor& made = executable.destinations.emplace_back(
          (*into_)(executable.destinations.size(), like.operation.shape, like.operation.dtype));
      Node& node = Handles::node("Program", made, context_);
      if (node.storage.placement.strides != like.strides || address_of(node) % alignments_[1] != 0)
        return false;
      executable.arguments.push_back(&node);
    }
    return true;
  }

  std::optional<std::vector<Tensor>> run_claimed(Executable& executable, bool is_new) const {
    // Another thread's overwrite may move an argument at any time until it is being read.
    std::vector<Node*>& arguments = executable.arguments;
    arguments.clear();
    for (std::size_t i = 0; i < count(); ++i) arguments.push_back(current(i));
    if (!meets(executable, [&](std::size_t i) { return arguments[i]; })) return std::nullopt;
    if (!written_inputs_are_apart(executable)) return std::nullopt;
    if (is_new) make_trace(tape_, context_, arguments, sizes_, into_, executable.trace);
    if (!make_destinations(executable)) return std::nullopt;

    const Yielding yielding(engine_);
    executable.settle();
    const Reading reading({arguments.data(), count()});
    if (std::ranges::any_of(arguments, [](const Node* node) { return node->moved_to != nullptr; }))
      return std::nullopt;
    if (!is_new) engine_.stats.add(&FusionStatsSnapshot::replays);
    return executable.run([this](std::size_t i) -> const Tensor& { return handle(i); });
  }

  const Tape& tape_;
  std::span<const Tensor> inputs_;
  std::span<const Size> sizes_;
  const detail::MakeDestination* into_;
  EngineState& engine_;
  ContextState& context_;
  std::array<std::size_t, 2> alignments_;  // For reading, and for writing.
  std::size_t recent_place_ = 0;
};

}  // namespace

std::vector<Tensor> run_program(const Tape& tape, std::vector<Tensor> inputs,
                                std::span<const Size> sizes, const detail::MakeDestination* into) {
  if (std::optional<std::vector<Tensor>> results = Replay(tape, inputs, sizes, into).run()) {
    Handles::state(tape.engine).instruments.follow_up();
    return std::move(*results);
  }
  return tape.run({std::move(inputs), {sizes.begin(), sizes.end()}, tape.constants}, into);
}

}  // namespace kfuse::runtime
