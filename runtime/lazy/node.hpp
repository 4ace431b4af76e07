#pragma once

// The live graph behind tensors.
//
// A node is lazy until it is given memory, and then never changes its value or its place. Lazy
// nodes are guarded by their context's mutex, and have only lazy operands of that same context.
// Nodes in memory may be operands anywhere.

#include "cache/fork_safe_mutex.hpp"
#include "ir/layout.hpp"
#include "ir/operation.hpp"
#include "runtime/exec/bound_graph.hpp"
#include "runtime/lazy/aliasing.hpp"

#include <kfuse/engine.hpp>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <thread>
#include <vector>

namespace kfuse::runtime {

struct Call : External {
  std::vector<Node*> results;  ///< Not owned. Null once a result is gone or in memory.
};

/// Of threads. A forked child counts none of its parent's.
class ThreadCount {
 public:
  void add() {
    std::uint64_t seen = word_;
    while (!word_.compare_exchange_weak(seen, std::max(seen, zero()) + 1)) {
    }
  }
  void remove() { --word_; }
  [[nodiscard]] bool any() const { return word_ > zero(); }

 private:
  static std::uint64_t zero() { return std::uint64_t{cache::fork_depth()} << 32; }

  std::atomic<std::uint64_t> word_ = 0;
};

struct Link {
  Link* previous = nullptr;
  Link* next = nullptr;
};

/// By the bit width of their length in bytes, and then by their start.
using NodesByAddress = std::multimap<std::pair<int, std::uintptr_t>, Node*>;

struct Node : Link {
  // References are counted in one word: the user's handles above, and all others below.
  static constexpr std::uint64_t handle = std::uint64_t{1} << 32;
  static constexpr std::uint64_t edge = 1;

  std::atomic<std::uint64_t> references = 0;
  std::atomic<bool> evaluated = false;
  ContextState* context = nullptr;
  std::uint64_t serial = 0;  ///< Rises in order of recording, and differs between contexts.
  ir::Operation operation;
  Aliasing aliasing;
  Node* next_free = nullptr;
  std::atomic<std::thread::id> follower;  ///< The thread that is differentiating it, if any...
  int tapes = 0;                          ///< ...and for how many gradients.

  // While it is lazy.
  std::vector<Node*> operands;
  bool counted = false;         ///< One of the user's ops.
  bool pending = false;         ///< Counted, and on the context's pending list.
  bool has_run = false;         ///< Evaluating it again is recomputing.
  bool is_copy = false;         ///< Of its one operand, whatever its op. See Repeats.
  bool follows_costly = false;  ///< When recorded, it rested on a lazy product or the like.
  std::atomic<bool> was_argument = false;  ///< Of a run of a Program.
  std::thread::id runner;                  ///< The thread that is evaluating it, if any.
  std::uint64_t visit = 0;                 ///< The last walk that reached it...
  std::uint32_t slot = 0;                  ///< ...and what that walk noted.
  profiling::LabelPath label;              ///< That it was recorded under.
  std::unique_ptr<Call> call;
  Node* assigned = nullptr;  ///< Of a write: the value that will live in `storage` afterwards.

  // Once it is in memory.
  Storage storage;
  std::optional<NodesByAddress::iterator> by_address;  ///< See AliasIndex.
  std::atomic<bool> is_superseded = false;  ///< A write has given one of its handles another node.
  std::atomic<Node*> moved_to = nullptr;    ///< Where the value is, once `storage` was overwritten.
  ThreadCount readers;                      ///< Those that are copying `storage` out.

  [[nodiscard]] bool in_memory() const { return evaluated.load(std::memory_order_acquire); }
  [[nodiscard]] std::uint64_t handles() const {
    return references.load(std::memory_order_relaxed) / handle;
  }
  [[nodiscard]] std::uint64_t edges() const {
    return references.load(std::memory_order_relaxed) % handle;
  }
  [[nodiscard]] ir::Region region() const {
    return {operation.shape, operation.dtype, storage.placement};
  }
  /// The node that has this one's value.
  Node* current() {
    Node* moved = moved_to.load();
    return moved != nullptr ? moved : this;
  }
};

/// An intrusive list, in order of insertion.
class NodeList {
 public:
  NodeList() = default;
  NodeList(const NodeList&) = delete;
  NodeList& operator=(const NodeList&) = delete;

  void push_back(Node& node) {
    node.previous = ends_.previous;
    node.next = &ends_;
    ends_.previous = node.previous->next = &node;
  }

  /// Takes a node off whichever list it is on.
  static void remove(Node& node) {
    if (node.next == nullptr) return;
    node.previous->next = node.next;
    node.next->previous = node.previous;
    node.previous = node.next = nullptr;
  }

  [[nodiscard]] bool empty() const { return ends_.next == &ends_; }
  [[nodiscard]] Node& front() const { return *static_cast<Node*>(ends_.next); }

  void for_each(const auto& visit) const {
    for (Link* link = ends_.next; link != &ends_; link = link->next)
      visit(*static_cast<Node*>(link));
  }

 private:
  Link ends_{&ends_, &ends_};
};

inline void retain(Node& node, std::uint64_t kind) {
  node.references.fetch_add(kind, std::memory_order_relaxed);
}
/// For a node found on a list, which may have lost its last reference. Hold its context's mutex.
bool try_retain(Node& node, std::uint64_t kind);
/// Frees whatever loses its last reference. Hold no mutex: this may run the host's callbacks.
void release(std::span<Node* const> nodes, std::uint64_t kind) noexcept;

/// Keeps nodes alive without making them look held by the user.
class Pins {
 public:
  Pins() = default;
  Pins(const Pins&) = delete;
  Pins& operator=(const Pins&) = delete;
  ~Pins() { clear(); }

  /// False if the node is already being freed.
  bool add(Node& node) {
    nodes_.push_back(&node);
    const bool alive = try_retain(node, Node::edge);
    if (!alive) nodes_.pop_back();
    return alive;
  }

  void clear() noexcept {
    release(nodes_, Node::edge);
    nodes_.clear();
  }

  [[nodiscard]] const std::vector<Node*>& nodes() const { return nodes_; }

 private:
  std::vector<Node*> nodes_;
};

}  // namespace kfuse::runtime
