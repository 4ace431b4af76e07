#pragma once

// What every loop nest is built from: the frame's values, the loop over lanes, and evaluating the
// kernel's instructions at a point.

#include "ir/sweeps.hpp"
#include "jit/cpu/codegen/access.hpp"
#include "jit/cpu/codegen/reducer.hpp"
#include "jit/cpu/frame.hpp"

#include <functional>
#include <map>
#include <span>

namespace kfuse::jit::cpu {

/// See choices.hpp.
struct ChosenLoad {
  Val base;
  Val guard;
};

/// The values at hand somewhere in the nest. An inner scope starts as a copy of the outer one.
///
/// Every value is a vector, even one that is the same in all lanes, so that an op gives the same
/// bits wherever it is hoisted to.
struct Scope {
  ir::ValueSet known;
  Vals values;
  Vals bases;  ///< For each access, at lane position 0.
  std::map<ir::ValueId, ChosenLoad> chosen_loads = {};

  Val operator[](ir::ValueId id) const { return values[static_cast<std::size_t>(id)]; }
  void set(ir::ValueId id, Val value) {
    known.add(id);
    values[static_cast<std::size_t>(id)] = value;
  }
};

class Body {
 public:
  Body(Builder& into, const ir::Kernel& of, const Schedule& scheduled);

  /// A word of the frame.
  Val operator[](std::size_t word) const { return frame_[word]; }
  /// The params, and the bases at the tile's first row.
  [[nodiscard]] const Scope& entry() const { return entry_; }
  /// Reads an access from contiguous rows somewhere else.
  void redirect(std::size_t access, Val base, Val row_stride);
  /// For a nest that uses the frame's word for something else.
  void set_lane_stride(std::size_t access, Val stride) { lane_strides_[access] = stride; }
  [[nodiscard]] Val row_stride(std::size_t access) const {
    return frame_[layout.row_stride(access)];
  }
  [[nodiscard]] Walk walk(std::size_t access) const { return walks_[access]; }
  [[nodiscard]] Stream stream(std::size_t access, const Scope& scope) const {
    return {scope.bases[access], lane_strides_[access], walks_[access]};
  }

  void for_each_row(const std::function<void(Scope&)>& body);
  /// Loops over some folds, which are numbered in row-major order, and carries values through.
  [[nodiscard]] Vals for_folds(const Scope& row, Val begin, Val end, const Vals& initial,
                               const std::function<Vals(Scope, Vals)>& step) const;

  using LaneStep = std::function<Vals(const Lanes&, const Vals& carried)>;
  /// Steps from `begin` to `end`: `unroll` vectors at a time, then one masked vector at a time.
  /// `between` adapts what is carried from the first loop to the second.
  Vals for_lanes(Val begin, Val end, unsigned unroll, const Vals& initial, const LaneStep& step,
                 const Builder::Step& between);
  void for_lanes(unsigned unroll, const std::function<void(const Lanes&)>& step);
  /// How many vectors of a pass to keep in flight, to hide latency without running out of
  /// registers.
  [[nodiscard]] unsigned unroll_for(const ir::Sweep& sweep, const ir::ValueSet& given) const;

  /// Evaluates `roots` and whatever they need, and adds them to the scope.
  void evaluate(std::span<const ir::ValueId> roots, Scope& scope, const Lanes& lanes);
  /// Evaluates those values in `invariant` that `roots` need. They must not vary along the lanes.
  void hoist(std::span<const ir::ValueId> roots, const ir::ValueSet& invariant, Scope& scope);
  [[nodiscard]] Lanes one_vector() const { return {width, builder.index(0), {}, {}}; }
  [[nodiscard]] Val operand(ir::ValueId id, const Scope& scope, const Lanes& lanes) const;

  [[nodiscard]] Reducer reducer(ir::ValueId id) const { return {builder, kernel[id]}; }
  /// The sweep's accumulators, empty.
  [[nodiscard]] Vals start(const ir::Sweep& sweep, unsigned lanes) const;
  /// Empties the running totals. A column has one for each lane, and any other nest one in all.
  void restart_scans(const Lanes& lanes) const;
  /// Where a chunk keeps its total for a reduction.
  [[nodiscard]] Val total_address(ir::ValueId reduction, Val chunk) const;
  /// Runs `body` if the tile's phases include this one.
  void in_phase(std::size_t phase, const std::function<void()>& body);

  /// Gives a value a slot of scratch memory, with room for each lane of the tile.
  Val new_slot(std::int64_t element_bytes);
  void save(Val slot, Val value, const Lanes& lanes) const;
  [[nodiscard]] Val restore(Val slot, Kind kind, const Lanes& lanes) const;

  Builder& builder;
  const ir::Kernel& kernel;
  const Schedule& schedule;
  const FrameLayout layout;
  const ir::Sweeps sweeps;
  const unsigned width;
  ir::ValueSet uniform;  ///< Values that are the same in all lanes.
  /// Comparisons of a position along the lanes with a param, as a concat or an update has. Each
  /// changes once in a row. If the schedule cuts the row there, they count as uniform.
  std::vector<ir::ValueId> edges;
  bool holds_params = false;  ///< However many there are: the scope has constants for some.
  ScratchNeeds scratch;
  Val sort_keys;  ///< The slot in which a sort leaves each point's key.

 private:
  /// `place` is each access's base, and then the position along each fold dimension. This moves it
  /// one on along `d`, as an odometer does, since dividing would cost more than a short row's work.
  [[nodiscard]] Vals next_fold(Vals place, std::size_t d) const;
  Val emit(ir::ValueId id, const Scope& scope, const Lanes& lanes);
  /// The same a vector at a time, among instructions that take several. `parts` has the vectors of
  /// the values that were made so.
  Val emit_in_parts(ir::ValueId id, const Scope& scope, const Lanes& lanes,
                    std::map<ir::ValueId, Vals>& parts);
  [[nodiscard]] Val load_param(ir::ValueId id, unsigned lanes) const;
  /// Whether the masked loop also does the whole vectors, unless several go at a time.
  [[nodiscard]] bool is_always_masked() const;
  [[nodiscard]] bool is_edge(const ir::Instruction& instruction) const;
  [[nodiscard]] bool is_mask(ir::ValueId id) const;
  /// Whether an instruction is slower on several vectors at once than on each by itself.
  [[nodiscard]] bool needs_single_vectors(ir::ValueId id) const;
  [[nodiscard]] Val emit_running(ir::ValueId id, Val value, const Lanes& lanes) const;
  void emit_check(Val bad, Val index, Val extent, const Lanes& lanes);

  Vals frame_;
  Vals lane_strides_;
  std::vector<Walk> walks_;
  std::vector<ir::ValueId> reductions_;
  std::map<ir::ValueId, Val> running_totals_;  // Their addresses.
  Scope entry_;
};

}  // namespace kfuse::jit::cpu
