#pragma once

#include "cache/fork_safe_mutex.hpp"
#include "fusion/plan.hpp"
#include "fusion/stats.hpp"
#include "ir/kernel.hpp"
#include "runtime/lazy/alias_index.hpp"
#include "runtime/lazy/held_memory.hpp"
#include "runtime/lazy/node.hpp"
#include "runtime/system/spare_queues.hpp"

#include <condition_variable>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

namespace kfuse::runtime {

class Executable;
struct Workspace;

/// Takes the Executor's place while a program is traced.
class Tracer {
 public:
  virtual ~Tracer() = default;
  /// Leaves the graph as running the plan would, but in memory that does not exist.
  virtual void pretend(BoundGraph& bound, std::shared_ptr<const fusion::Plan> plan) = 0;

  fusion::FusionStats stats;  ///< What is recorded meanwhile is counted here.
};

enum class Purpose : std::uint8_t {
  ordinary,
  host_stream,  ///< It is on one of the host's streams while it has owners.
  capture,      ///< Its lazy nodes stand for the values of a Program, and can never be evaluated.
  trace,        ///< A Program runs there under a Tracer. None of its nodes ever leaves it.
};

/// The engine owns its contexts and reuses them, and a context that has any node keeps the engine
/// alive. The members from `finished` on are guarded by `mutex`.
struct ContextState {
  ContextState(EngineState& owner, std::uint64_t index, Device where, Purpose use);
  ContextState(const ContextState&) = delete;
  ContextState& operator=(const ContextState&) = delete;
  ~ContextState();

  /// A node with one handle, on no list. It has room for its operands and lineage, so that filling
  /// them in cannot fail.
  Node& new_node(const ir::Operation& operation, std::size_t operand_count = 0);
  /// Takes a node back. If it was the last, this gives up the context's hold on the engine, which
  /// the caller must keep until it has unlocked.
  [[nodiscard]] std::shared_ptr<EngineState> recycle(Node& node) noexcept;

  /// Takes a node off its list, and off its call's.
  void unlist(Node& node) noexcept;
  /// For a node that has become a view or a guest.
  void add_alias(Node& node) noexcept;
  /// Notes that a lazy node's op has been computed, though its value may not have been kept.
  void mark_run(Node& node) noexcept;
  /// Puts a lazy node in memory. Its edges go to `dropped`, for the caller to release after
  /// unlocking.
  void give_memory(Node& node, Storage storage, std::vector<Node*>& dropped);

  /// Takes some serials that no node will have, and gives the first.
  std::uint64_t take_serials(std::uint64_t count) {
    return std::exchange(next_serial_, next_serial_ + count);
  }
  /// Where its ops are counted.
  [[nodiscard]] fusion::FusionStats& stats() const;
  [[nodiscard]] Site site() const { return {device, backend, *queue}; }
  /// The engine's config, without taking the engine's mutex unless it has changed.
  const FusionConfig& config();

  EngineState& engine;
  const Device device;
  const Purpose purpose;
  jit::Backend& backend;
  const std::unique_ptr<jit::Queue> queue;
  ContextState* next = nullptr;
  std::atomic<ContextState*> next_active = nullptr;
  std::atomic<int> programs_recording = 0;
  Tracer* tracer = nullptr;

  std::condition_variable finished;  ///< Signalled when an evaluation ends.
  void* stream = nullptr;
  int owners = 0;       ///< Its thread, and Context handles.
  int evaluations = 0;  ///< In progress.
  std::uint64_t walks = 0;
  std::uint64_t first_new_serial = 0;  ///< Of the nodes recorded since the last evaluation began.

  NodeList pending;  ///< Ops that have never run.
  std::int64_t pending_count = 0;
  HeldMemory held_memory;
  // Whatever else an overwrite could spoil.
  NodeList resting;  ///< The other lazy nodes.
  AliasIndex aliases;
  bool is_active = false;  ///< See `EngineState::first_active`.
  ir::IndexFault fault;
  std::vector<std::unique_ptr<Workspace>> workspaces;
  /// By a hash of their guards. It spares a replay the lock of the engine's cache, which owns them.
  std::vector<std::weak_ptr<Executable>> recent_executables;
  /// Hashes of the guards of recent runs that had no executable.
  std::unordered_set<std::uint64_t> seen_guards;

 private:
  /// In a forked child. Their nodes stay lazy, and are computed again if they are wanted.
  void abandon_others_evaluations();

  std::uint64_t next_serial_;
  std::int64_t live_nodes_ = 0;
  std::shared_ptr<EngineState> hold_;
  Node* free_nodes_ = nullptr;
  std::int64_t free_count_ = 0;
  FusionConfig config_;
  std::uint64_t config_version_ = 0;

 public:
  // Last, so that a fork never meets the rest half made.
  cache::ForkSafeMutex mutex{[this] { abandon_others_evaluations(); }};
};

/// Throws if a kernel of this context has met a bad index since the last such error.
void raise_index_fault(ContextState& context);
/// Throws if a node in memory rests on one.
void raise_if_failed(ContextState& reader, Node& node);

}  // namespace kfuse::runtime
