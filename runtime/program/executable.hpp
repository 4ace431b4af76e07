#pragma once

// A program for one set of guards and one context: its launches, bound and with their code, and
// where each one's memory is. Running it patches addresses and launches.

#include "runtime/exec/launches.hpp"
#include "runtime/lazy/handles.hpp"

#include <deque>
#include <map>

namespace kfuse::runtime {

/// All that a trace finds out. The "arguments" are the inputs, the constants and then any
/// destinations.
struct Trace {
  /// Some bytes from the start of a block. The first blocks are the arguments, from their element
  /// 0.
  struct Location {
    std::size_t block;
    std::int64_t offset;
  };
  /// A block that the program makes.
  struct Block {
    std::size_t bytes;
    std::optional<std::size_t> arena_offset;  ///< None if it may outlive the run.
  };
  /// One evaluation. There are several if the program writes, or fusion is off.
  struct Segment {
    std::shared_ptr<const fusion::Plan> plan;
    BoundGraph bound;
    std::vector<std::pair<ir::NodeId, Location>> locations = {};
    Launches launches{*plan, bound};
  };
  /// Elements in a block, as a result or as a part of an input that is overwritten.
  struct Window {
    ir::Operation operation;
    std::optional<Location> location;  ///< None if it is empty.
    Strides strides;
  };
  struct Result {
    Window window;
    Aliasing::Outcome aliasing;
    std::optional<std::size_t>
        same_as;  ///< An argument, or counting on from those an earlier result.
  };

  std::size_t argument_count = 0;
  std::vector<Block> blocks;
  std::size_t arena_bytes = 0;
  std::deque<Segment> segments;
  std::deque<External> externals;
  std::vector<Window> overwritten;
  std::vector<Window> destinations;
  std::vector<Result> results;
  std::uint64_t serial_count = 0;  ///< That the results' lineages may name.
  FusionStatsSnapshot recorded;
};

/// One run has it at a time.
class Executable {
 public:
  Executable(ContextState& context, std::string key) : guards(std::move(key)), context_(context) {}

  /// Gets every tensor that depends on what a run will overwrite out of its way.
  void settle();
  /// Hold a Reading of `arguments`. `handles` gives the inputs and constants as the caller has
  /// them.
  std::vector<Tensor> run(const std::function<const Tensor&(std::size_t)>& handles);
  /// Sets `regions` to what a run will overwrite, given where each argument starts.
  void find_overwritten(const std::function<std::byte*(std::size_t)>& start_of);
  /// Settles `regions` and runs, with no `arguments` but their `starts`, into destinations.
  void run_at_starts();
  /// Roughly, with the code and the memory that it keeps.
  [[nodiscard]] std::size_t bytes() const;

  const std::string guards;
  std::atomic<bool> is_busy = false;
  Trace trace;
  std::vector<Node*> arguments;      ///< Of the run that has it. Each is in memory.
  std::vector<Tensor> destinations;  ///< Likewise, so that they live.
  ir::RegionSet regions;             ///< Working space.
  std::vector<std::byte*> starts;    ///< By block.
  /// Of the inputs, if those are known to lie apart there, and `regions` is what they overwrite.
  std::vector<std::byte*> known_starts;

 private:
  struct Release {
    void operator()(Executable* self) const noexcept;
  };

  void run_segments();
  void place_blocks();
  void note_failures(const Trace::Segment& segment);
  void run_segment(Trace::Segment& segment);
  [[nodiscard]] Tensor make_result(const Trace::Result& result, std::uint64_t first_serial,
                                   const Node* argument) const;
  void release() noexcept;

  ContextState& context_;
  std::vector<std::shared_ptr<jit::Buffer>> buffers_;  // Of the blocks outside the arena.
  std::map<std::size_t, jit::Failure> failures_;       // By block, if one is possible.
  std::shared_ptr<jit::Buffer> arena_;
  std::vector<const Node*> spared_;
  std::vector<std::uint64_t> lineages_;
};

}  // namespace kfuse::runtime
