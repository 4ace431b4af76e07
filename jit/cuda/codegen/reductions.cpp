// The nests that reduce. In the source, `member` is a thread's place in its block's team, `m` has a
// bit for each result of its item that it works on (0 for a thread with no item), and `r7[e]` is
// value 7's result.
//
// A split is a launch for each pass, and one more for any work on the rows' results. In each, a
// block combines the `partials` of the passes before, and then adds its part's for this one. A scan
// has too many parts for that, so after each pass a launch of its own totals them.

#include "ir/online.hpp"
#include "jit/cuda/codegen/nests.hpp"
#include "jit/cuda/codegen/parameters.hpp"

#include <algorithm>

namespace kfuse::jit::cuda {
namespace {

using ir::ValueId;

// What a resident row may have in flight, beside nothing in its first pass and itself in the rest.
constexpr int first_batch_registers = 32;
constexpr int later_batch_registers = 16;

/// What a pass accumulates for one reduction: a result, or the state of an online sum.
struct Accumulator {
  std::string op;
  std::string type;
  std::string name;
  std::string total_type;  ///< In which a thread takes many values.
  std::size_t partials;    ///< Which of the arrays of partials is its own.
};

class Reduction {
 public:
  explicit Reduction(const Body& body)
      : body_(body),
        out_(body.out),
        kernel_(body.kernel),
        schedule_(body.schedule),
        is_column_(schedule_.nest == Nest::column),
        result_(schedule_.item_width() > 1 ? "e" : "0"),
        scope_(body.enter()) {}

  void write() {
    if (schedule_.team == Team::warp) return write_warp_teams();
    out_.line("const u32 shift = {}, across = 1 << shift;", is_column_ ? "a.shift" : "0");
    out_.line("u32 member = threadIdx.x >> shift;");
    out_.line("const u32 in_cluster = blockIdx.x % {};", schedule_.cluster);
    const std::string first = fmt::format("blockIdx.x / {}", schedule_.cluster);
    take_turns("work", first, "a.work", fmt::format("gridDim.x / {}", schedule_.cluster), [&] {
      out_.line("const index_t part = {};", schedule_.split ? "work / a.groups" : "0");
      for_each_turn(body_, "(work - part * a.groups) * across + threadIdx.x % across",
                    [&] { write_item("item < a.items && member < a.members"); });
    });
  }

 private:
  /// Only a grid with wide indices can be too small for the work. The others do without a loop,
  /// because what the compiler would hoist out of it takes up to a quarter more registers.
  void take_turns(std::string_view name, std::string_view first, std::string_view end,
                  std::string_view step, const std::function<void()>& turn) const {
    const std::string head = fmt::format("index_t {0} = {1}; {0} < {2}", name, first, end);
    out_.block(schedule_.wide ? fmt::format("for ({}; {} += {})", head, name, step)
                              : fmt::format("if ({})", head),
               turn);
  }

  void write_warp_teams() {
    // A column's team is one thread. The turns are the same for a whole warp, for the shuffles.
    out_.line("const u32 shift = {};", is_column_ ? "0" : "a.shift");
    out_.line("u32 member = threadIdx.x % (1 << shift);");
    if (schedule_.split) return write_split_scan();
    const char* teams = kernel_.column_sums.empty() ? "a.items" : "a.teams";
    take_turns("first", "thread / 32 * 32 >> shift", teams, "threads >> shift", [&] {
      for_each_turn(body_, "first + (threadIdx.x % 32 >> shift)",
                    [&] { write_item("item < a.items"); });
    });
  }

  void write_split_scan() {
    out_.block("if (a.phase % 2 == 0)", [&] {
      take_turns("first", "thread / 32 * 32 >> shift", "a.work >> shift", "threads >> shift", [&] {
        out_.line("const index_t team = first + (threadIdx.x % 32 >> shift);");
        out_.line("const index_t part = team / a.items, item = team % a.items;");
        write_item("team < a.work >> shift");
      });
    });
    out_.block("else", [&] {
      take_turns("item", "thread / 32", "a.items", "threads / 32", [&] {
        for (int pass = 0; const ir::OnlineSweep& sweep : passes()) {
          out_.block(fmt::format("if (a.phase == {})", 2 * pass++ + 1), [&] {
            for (const Accumulator& each : accumulators(sweep.reductions))
              for_each_result("kf::scan_parts<{}>(&{}, &{}, a.splits, a.items * {});", each.op,
                              partial(each, "0"), partial(each, "a.splits"),
                              schedule_.item_width());
          });
        }
      });
    });
  }

  [[nodiscard]] bool is_split_scan() const { return schedule_.split && kernel_.is_ordered; }
  [[nodiscard]] std::size_t phase_of(std::size_t pass) const {
    return is_split_scan() ? 2 * pass : pass;
  }

  [[nodiscard]] std::vector<ir::OnlineSweep> passes() const {
    if (schedule_.online) return ir::fold_online(kernel_, body_.sweeps);
    std::vector<ir::OnlineSweep> plain;
    for (const ir::Sweep& pass :
         is_split_scan() ? ir::with_scan_totals(kernel_, body_.sweeps) : body_.sweeps.passes)
      plain.push_back({pass, {}});
    return plain;
  }

  void write_item(std::string_view valid) {
    body_.decompose("item", 0, schedule_.parallel_rank - 1U);
    if (is_column_) {
      body_.find_elements("m", valid);
    } else {
      out_.line("const u32 m = {};", valid);
    }
    const std::vector<ir::OnlineSweep> all = passes();
    std::vector<std::vector<ValueId>> kept(all.size());
    if (schedule_.nest == Nest::resident_row) kept = ir::find_kept(kernel_, body_.sweeps);
    for (std::size_t pass = 0; pass < all.size(); ++pass) write_pass(all[pass], pass, kept[pass]);
    if (body_.sweeps.row_effects.empty()) return;
    // The rest of the team may have yet to read what these overwrite.
    if (schedule_.team == Team::warp) {
      out_.line("__syncwarp();");
    } else if (!schedule_.split && all.back().reductions.empty()) {
      out_.line("{}();", schedule_.cluster > 1 ? "kf::cluster_barrier" : "__syncthreads");
    }
    std::string leads = schedule_.cluster > 1 ? "member == 0 && in_cluster == 0" : "member == 0";
    if (schedule_.split) leads += fmt::format(" && a.phase == {}", phase_of(all.size()));
    out_.block(fmt::format("if ({})", leads),
               [&] { body_.evaluate(body_.sweeps.row_effects, {}, scope_, item_chunk()); });
  }

  /// Leaves its reductions' results in the scope.
  void write_pass(const ir::OnlineSweep& sweep, std::size_t pass, std::span<const ValueId> kept) {
    std::vector<Accumulator> all = accumulators(sweep.reductions);
    for (const ir::OnlineSum& sum : sweep.sums) all.push_back(accumulator(sum));
    for (const Accumulator& each : all) declare(each, each.type, "");
    if (is_split_scan()) {
      write_part_of_scan(sweep, pass, all);
    } else if (schedule_.split) {
      write_split_pass(sweep, pass, all);
    } else {
      write_sweep(sweep, pass, kept, scope_);
      for (const Accumulator& each : all) combine_team(each);
    }
    for (const ValueId id : sweep.reductions) {
      if (ir::reduces(kernel_[id].op)) scope_.set(id, fmt::format("r{}[{}]", id, result_));
    }
    for (const ir::OnlineSum& sum : sweep.sums) {
      hoist({&sum.centre, 1}, scope_);
      const Accumulator state = accumulator(sum);
      out_.line("{} r{}[{}];", register_type(kernel_[sum.sum].dtype), sum.sum,
                schedule_.item_width());
      for_each_result("r{}[e] = {}::result({}[e], {});", sum.sum, state.op, state.name,
                      scope_[sum.centre]);
      scope_.set(sum.sum, fmt::format("r{}[{}]", sum.sum, result_));
    }
  }

  [[nodiscard]] Accumulator accumulator(ValueId id) const {
    const std::string type(ir::reduces(kernel_[id].op) ? register_type(kernel_[id].dtype)
                                                       : carried_type(body_, id));
    const std::string op = reducer(kernel_[id].op, type);
    const auto earlier = std::ranges::count_if(
        std::span(kernel_.body).first(static_cast<std::size_t>(id)), has_partials);
    return {op, type, fmt::format("r{}", id), op + "::Total", static_cast<std::size_t>(earlier)};
  }

  [[nodiscard]] std::vector<Accumulator> accumulators(std::span<const ValueId> reductions) const {
    std::vector<Accumulator> all(reductions.size());
    std::ranges::transform(reductions, all.begin(), [&](ValueId id) { return accumulator(id); });
    return all;
  }

  [[nodiscard]] Accumulator accumulator(const ir::OnlineSum& sum) const {
    const Accumulator plain = accumulator(sum.sum);
    const std::string op =
        fmt::format("kf::{}<{}>", sum.of == ir::OnlineSum::Of::squares ? "Squares" : "Exponentials",
                    plain.type);
    return {op, op + "::State", fmt::format("online{}", sum.sum), op + "::State", plain.partials};
  }

  template <class... Args>
  void for_each_result(fmt::format_string<Args...> statement, Args&&... args) const {
    const std::string text = fmt::format(statement, std::forward<Args>(args)...);
    out_.unrolled('e', schedule_.item_width(), [&] { out_.line("{}", text); });
  }

  /// An empty accumulator for each of the item's results.
  void declare(const Accumulator& each, std::string_view type, std::string_view suffix) const {
    out_.line("{} {}{}[{}];", type, each.name, suffix, schedule_.item_width());
    for_each_result("{}{}[e] = {}::identity();", each.name, suffix, each.op);
  }

  [[nodiscard]] Chunks item_chunk() const {
    return {1, schedule_.item_width(), is_column_ && schedule_.ragged,
            [this] { out_.line("const u32 n = m;"); }};
  }

  [[nodiscard]] Chunks reduced_chunks(const std::string& first, std::string_view end) const {
    const auto locate = [this, first, end] {
      out_.line("const index_t chunk = {} + u * a.members;", first);
      body_.decompose("chunk", schedule_.parallel_rank, schedule_.rank() - 1);
      if (!is_column_) return body_.find_elements("n", fmt::format("m != 0 && chunk < {}", end));
      out_.line("const u32 n = chunk < {} ? m : 0;", end);
    };
    return {schedule_.unroll, schedule_.width, schedule_.ragged, locate};
  }

  /// Runs `loop`, which adds to `r7_total` and so on, and leaves what it made in `r7`.
  void with_totals(std::span<const Accumulator> all, const std::function<void()>& loop) const {
    for (const Accumulator& each : all) declare(each, each.total_type, "_total");
    loop();
    for (const Accumulator& each : all) for_each_result("{0}[e] = {0}_total[e];", each.name);
  }

  /// Evaluates the values of each row that `roots` need.
  void hoist(std::span<const ValueId> roots, Scope& scope) const {
    std::vector<ValueId> per_row;
    ir::needed_for(kernel_, roots, body_.sweeps.per_row, &per_row);
    // Whatever leads up to them is kept too, since a later pass may want it.
    per_row = ir::needed_for(kernel_, per_row, scope.known);
    body_.evaluate(per_row, per_row, scope, item_chunk());
  }

  void accumulate(const ir::Sweep& sweep, std::string_view suffix, const Scope& point) const {
    for (const ValueId id : sweep.reductions)
      out_.line("r{0}{1}[{2}] = {3}::combine(r{0}{1}[{2}], {4});", id, suffix, result_,
                accumulator(id).op, point[kernel_[id].args[0]]);
  }

  /// Leaves this thread's share in each accumulator.
  void write_sweep(const ir::OnlineSweep& sweep, std::size_t pass, std::span<const ValueId> kept,
                   Scope& scope) const {
    hoist(sweep.roots, scope);
    if (schedule_.nest == Nest::resident_row) {
      // Each pass works out its addresses again, which leaves the registers to the row.
      if (schedule_.few_registers) out_.line("member = kf::opaque(member);");
      const std::string first =
          schedule_.cluster > 1
              ? fmt::format("in_cluster * {} * a.members + member", schedule_.unroll)
              : "member";
      Chunks chunks = reduced_chunks(first, "a.chunks");
      chunks.batch_registers = pass == 0 ? first_batch_registers : later_batch_registers;
      return body_.evaluate(sweep.roots, kept, scope, chunks,
                            [&](const Scope& point) { accumulate(sweep, "", point); });
    }
    const std::vector<Accumulator> plain = accumulators(sweep.reductions);
    out_.block(kernel_.is_ordered ? "" : "if (m != 0)", [&] {
      out_.line("const index_t begin = {};", schedule_.split ? "part * a.split_chunks" : "0");
      out_.line("const index_t end = kf::minimum(a.chunks, begin + a.split_chunks);");
      if (kernel_.is_ordered) return write_ordered_sweep(sweep, plain, scope);
      const std::string loop =
          fmt::format("for (index_t next = begin + member; next < end; next += {} * a.members)",
                      schedule_.unroll);
      with_totals(plain, [&] {
        out_.line("#pragma unroll 1");
        out_.block(loop, [&] { write_run(sweep, plain, scope); });
      });
    });
  }

  /// Every thread takes every turn, since a scan's shuffles need the whole warp.
  void write_ordered_sweep(const ir::OnlineSweep& sweep, std::span<const Accumulator> plain,
                           Scope scope) const {
    std::vector<ValueId> scans = ir::needed_for(kernel_, sweep.roots, scope.known);
    std::erase_if(scans, [&](ValueId id) { return !ir::is_running(kernel_[id].op); });
    for (const ValueId id : scans) {
      Accumulator carry = accumulator(id);
      carry.name = fmt::format("carry{}", id);
      declare(carry, carry.type, "");
      if (schedule_.split)
        for_each_result("if (m != 0) {}[e] = {};", carry.name, partial(carry, "a.splits + part"));
    }
    const std::string loop = fmt::format(
        "for (index_t turn = 0; turn < a.split_chunks; turn += {} * a.members)", schedule_.unroll);
    with_totals(plain, [&] {
      out_.line("#pragma unroll 1");
      out_.block(loop, [&] {
        out_.line("const index_t next = begin + turn + member;");
        for (const ValueId id : scans) write_scan(body_, id, reduced_chunks("next", "end"), scope);
        write_run(sweep, plain, scope);
      });
    });
  }

  /// One turn of a streaming loop.
  void write_run(const ir::OnlineSweep& sweep, std::span<const Accumulator> plain,
                 Scope scope) const {
    const Chunks chunks = reduced_chunks("next", "end");
    std::vector<ValueId> kept;
    for (const ir::OnlineSum& sum : sweep.sums) {
      if (!scope.known.has(sum.x) && std::ranges::count(kept, sum.x) == 0) kept.push_back(sum.x);
    }
    for (const Accumulator& each : plain) declare(each, each.type, "_run");
    body_.evaluate(sweep.roots, kept, scope, chunks,
                   [&](const Scope& point) { accumulate(sweep, "_run", point); });
    for (const Accumulator& each : plain)
      for_each_result("{0}_total[e] = {1}::combine({0}_total[e], {0}_run[e]);", each.name, each.op);
    for (const ir::OnlineSum& sum : sweep.sums) {
      const Accumulator state = accumulator(sum);
      const std::string& x = scope[sum.x];
      out_.line("decltype({1}::start()) {0}_run[{2}];", state.name, state.op,
                schedule_.item_width());
      for_each_result("{0}_run[e] = {1}::start();", state.name, state.op);
      body_.for_each_element(chunks, [&] {
        out_.line("{1}::see({0}_run[{2}], {3});", state.name, state.op, result_, x);
      });
      for_each_result("{1}::aim({0}[e], {0}_run[e]);", state.name, state.op);
      body_.for_each_element(chunks, [&] {
        out_.line("{1}::add({0}[{2}], {0}_run[{2}], {3});", state.name, state.op, result_, x);
      });
      for_each_result("{1}::take({0}[e], {0}_run[e]);", state.name, state.op);
    }
  }

  void combine_team(const Accumulator& each) const {
    if (schedule_.cluster > 1) {
      out_.line("{0}[0] = kf::cluster_total<{1}, {2}>({0}[0], a.members);", each.name, each.op,
                schedule_.cluster);
    } else if (schedule_.team == Team::block) {
      for_each_result("{0}[e] = kf::block_total<{1}, {2}>({0}[e], across, a.members * across);",
                      each.name, each.op, is_column_ ? small_block : 32);
    } else if (!is_column_) {
      out_.line("{0}[0] = kf::warp_total<{1}>({0}[0], 1, a.members);", each.name, each.op);
    }
  }

  /// The place of result `e` among an accumulator's partials.
  [[nodiscard]] std::string partial(const Accumulator& each, std::string_view part) const {
    return fmt::format(
        "reinterpret_cast<{0}*>(a.partials + {1} * {2} * a.items * {3})[(({4}) * a.items + item) * "
        "{3} + e]",
        each.type, each.partials * partial_words(kernel_, schedule_),
        is_split_scan() ? "(2 * a.splits + 1)" : "a.splits", schedule_.item_width(), part);
  }

  /// After the parts' own totals come those before each part, and then that of all.
  void write_part_of_scan(const ir::OnlineSweep& sweep, std::size_t pass,
                          std::span<const Accumulator> all) const {
    out_.block(fmt::format("if (a.phase == {})", phase_of(pass)), [&] {
      Scope scope = scope_;
      write_sweep(sweep, pass, {}, scope);
      for (const Accumulator& each : all) {
        combine_team(each);
        for_each_result("if (member == 0 && m != 0) {} = {}[e];", partial(each, "part"), each.name);
      }
    });
    for (const Accumulator& each : all)
      for_each_result("if (a.phase > {} && m != 0) {}[e] = {};", phase_of(pass), each.name,
                      partial(each, "2 * a.splits"));
  }

  void write_split_pass(const ir::OnlineSweep& sweep, std::size_t pass,
                        std::span<const Accumulator> all) const {
    out_.block(fmt::format("if (a.phase == {})", pass), [&] {
      Scope scope = scope_;
      write_sweep(sweep, pass, {}, scope);
    });
    if (all.empty()) return;
    out_.block(fmt::format("if (a.phase > {} && m != 0)", pass), [&] {
      with_totals(all, [&] {
        out_.line("#pragma unroll 1");
        out_.block("for (index_t each = member; each < a.splits; each += a.members)", [&] {
          for (const Accumulator& each : all)
            for_each_result("{0}_total[e] = {1}::combine({0}_total[e], {2});", each.name, each.op,
                            partial(each, "each"));
        });
      });
    });
    out_.block(fmt::format("if (a.phase >= {})", pass), [&] {
      for (const Accumulator& each : all) {
        combine_team(each);
        for_each_result("if (a.phase == {} && member == 0 && m != 0) {} = {}[e];", pass,
                        partial(each, "part"), each.name);
      }
    });
  }

  const Body& body_;
  Writer& out_;
  const ir::Kernel& kernel_;
  const Schedule& schedule_;
  const bool is_column_;
  const std::string_view result_;  // Which of the item's results an element belongs to.
  Scope scope_;
};

}  // namespace

void write_reduction(const Body& body) {
  if (body.kernel.column_sums.empty()) return Reduction(body).write();
  body.out.block("if (a.phase == 0)", [&] { Reduction(body).write(); });
  body.out.block("else", [&] { write_column_totals(body); });
}

}  // namespace kfuse::jit::cuda
