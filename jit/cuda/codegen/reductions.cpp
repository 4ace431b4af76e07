// The nests that reduce. In the source, `member` is a thread's place in its team, `m` is how many
// results of its item it works on (0 for a thread with no item), and `r7[e]` is value 7's result.
//
// A split runs the kernel twice for each pass. In the even phase each block reduces its part of the
// chunks into `partials`, and in the odd one a single block for each item combines those.

#include "jit/cuda/codegen/expressions.hpp"
#include "jit/cuda/codegen/nests.hpp"

#include <algorithm>

namespace kfuse::jit::cuda {
namespace {

using ir::ValueId;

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
    out_.line("const u32 member = threadIdx.x >> shift;");
    out_.block("for (index_t work = blockIdx.x; work < a.work; work += gridDim.x)", [&] {
      out_.line("const index_t part = {};", schedule_.split ? "work / a.groups" : "0");
      out_.line("const index_t item = (work - part * a.groups) * across + threadIdx.x % across;");
      write_item("item < a.items && member < a.members");
    });
  }

 private:
  void write_warp_teams() {
    // A column's team is one thread. The loop is the same for a whole warp, for the shuffles' sake.
    out_.line("const u32 shift = {}, member = threadIdx.x % (1 << shift);",
              is_column_ ? "0" : "a.shift");
    out_.block(
        "for (index_t first = thread / 32 * 32 >> shift; first < a.items; first += threads >> "
        "shift)",
        [&] {
          out_.line("const index_t item = first + (threadIdx.x % 32 >> shift);");
          write_item("item < a.items");
        });
  }

  void write_item(std::string_view valid) {
    body_.decompose("item", 0, schedule_.parallel_rank - 1U);
    if (is_column_) {
      body_.count_elements("m", valid);
    } else {
      out_.line("const int m = {};", valid);
    }
    const std::vector<ir::Sweep>& passes = body_.sweeps.passes;
    std::vector<std::vector<ValueId>> kept(passes.size());
    if (schedule_.nest == Nest::resident_row) kept = ir::find_kept(kernel_, body_.sweeps);
    for (std::size_t pass = 0; pass < passes.size(); ++pass) {
      for (const ValueId id : passes[pass].reductions)
        declare("r", id, register_type(kernel_[id].dtype));
      if (schedule_.split) {
        write_split_pass(passes[pass], 2 * pass);
      } else {
        write_sweep(passes[pass], kept[pass], scope_);
        for (const ValueId id : passes[pass].reductions) combine_team(id);
      }
      for (const ValueId id : passes[pass].reductions)
        scope_.set(id, fmt::format("r{}[{}]", id, result_));
    }
    if (body_.sweeps.row_effects.empty()) return;
    // The rest of the team may have yet to read what these overwrite.
    if (schedule_.team == Team::warp) {
      out_.line("__syncwarp();");
    } else if (!schedule_.split && passes.back().reductions.empty()) {
      out_.line("__syncthreads();");
    }
    const std::string last = fmt::format(" && a.phase == {}", 2 * passes.size() - 1);
    out_.block(fmt::format("if (member == 0{})", schedule_.split ? last : ""),
               [&] { body_.evaluate(body_.sweeps.row_effects, {}, scope_, item_chunk()); });
  }

  [[nodiscard]] std::string op(ValueId id) const {
    return reducer(kernel_[id].op, kernel_[id].dtype);
  }

  template <class... Args>
  void for_each_result(fmt::format_string<Args...> statement, Args&&... args) const {
    const std::string text = fmt::format(statement, std::forward<Args>(args)...);
    out_.unrolled('e', schedule_.item_width(), [&] { out_.line("{}", text); });
  }

  /// An empty accumulator for each of the item's results.
  void declare(std::string_view prefix, ValueId id, std::string_view type) const {
    out_.line("{} {}{}[{}];", type, prefix, id, schedule_.item_width());
    for_each_result("{}{}[e] = {}::identity();", prefix, id, op(id));
  }

  [[nodiscard]] Chunks item_chunk() const {
    return {1, schedule_.item_width(), is_column_ && schedule_.ragged,
            [this] { out_.line("const int n = m;"); }};
  }

  [[nodiscard]] Chunks reduced_chunks(std::string_view first, std::string_view end) const {
    const auto locate = [this, first, end] {
      out_.line("const index_t chunk = {} + u * a.members;", first);
      body_.decompose("chunk", schedule_.parallel_rank, schedule_.rank() - 1);
      if (!is_column_) return body_.count_elements("n", fmt::format("m > 0 && chunk < {}", end));
      out_.line("const int n = chunk < {} ? m : 0;", end);
    };
    return {schedule_.unroll, schedule_.width, schedule_.ragged, locate};
  }

  /// Runs `loop`, which adds to `total7` and so on, and leaves what it made in `r7`.
  void with_totals(const ir::Sweep& sweep, const std::function<void()>& loop) const {
    for (const ValueId id : sweep.reductions) declare("total", id, op(id) + "::Total");
    loop();
    for (const ValueId id : sweep.reductions) for_each_result("r{0}[e] = total{0}[e];", id);
  }

  /// Leaves this thread's share of each reduction in its `r`.
  void write_sweep(const ir::Sweep& sweep, std::span<const ValueId> kept, Scope& scope) const {
    std::vector<ValueId> per_row;
    ir::needed_for(kernel_, sweep.roots, body_.sweeps.per_row, &per_row);
    std::erase_if(per_row, [&](ValueId id) { return scope.known.has(id); });
    // Whatever leads up to them is kept too, since a later pass may want it.
    per_row = ir::needed_for(kernel_, per_row, scope.known);
    body_.evaluate(per_row, per_row, scope, item_chunk());

    const auto accumulate = [&](std::string_view prefix) {
      return [&, prefix](const Scope& point) {
        for (const ValueId id : sweep.reductions)
          out_.line("{0}{1}[{2}] = {3}::combine({0}{1}[{2}], {4});", prefix, id, result_, op(id),
                    point[kernel_[id].args[0]]);
      };
    };
    if (schedule_.nest == Nest::resident_row)
      return body_.evaluate(sweep.roots, kept, scope, reduced_chunks("member", "a.chunks"),
                            accumulate("r"));
    out_.block("if (m > 0)", [&] {
      out_.line("const index_t begin = {};", schedule_.split ? "part * a.split_chunks" : "0");
      out_.line("const index_t end = kf::minimum(a.chunks, begin + a.split_chunks);");
      const std::string loop =
          fmt::format("for (index_t next = begin + member; next < end; next += {} * a.members)",
                      schedule_.unroll);
      with_totals(sweep, [&] {
        out_.line("#pragma unroll 1");
        out_.block(loop, [&] {
          for (const ValueId id : sweep.reductions)
            declare("run", id, register_type(kernel_[id].dtype));
          body_.evaluate(sweep.roots, {}, scope, reduced_chunks("next", "end"), accumulate("run"));
          for (const ValueId id : sweep.reductions)
            for_each_result("total{0}[e] = {1}::combine(total{0}[e], run{0}[e]);", id, op(id));
        });
      });
    });
  }

  void combine_team(ValueId id) const {
    if (schedule_.team == Team::block) {
      for_each_result("r{0}[e] = kf::block_total<{1}, {2}>(r{0}[e], across, a.members * across);",
                      id, op(id), is_column_ ? small_block : 32);
    } else if (!is_column_) {
      out_.line("r{0}[0] = kf::warp_total<{1}>(r{0}[0], 1, a.members);", id, op(id));
    }
  }

  /// The place of result `e` among a reduction's partials. Part `a.splits` is the total.
  [[nodiscard]] std::string partial(ValueId id, std::string_view part) const {
    const auto earlier =
        std::ranges::count_if(std::span(kernel_.body).first(static_cast<std::size_t>(id)),
                              ir::reduces, &ir::Instruction::op);
    return fmt::format(
        "reinterpret_cast<{0}*>(a.partials + {1} * (a.splits + 1) * a.items * {2})[({3} * a.items "
        "+ item) * {2} + e]",
        register_type(kernel_[id].dtype), earlier, schedule_.item_width(), part);
  }

  void write_split_pass(const ir::Sweep& sweep, std::size_t phase) const {
    out_.block(fmt::format("if (a.phase == {})", phase), [&] {
      Scope scope = scope_;
      write_sweep(sweep, {}, scope);
    });
    if (sweep.reductions.empty()) return;
    out_.block(fmt::format("if (a.phase == {} && m > 0)", phase + 1), [&] {
      with_totals(sweep, [&] {
        out_.block("for (index_t each = member; each < a.splits; each += a.members)", [&] {
          for (const ValueId id : sweep.reductions)
            for_each_result("total{0}[e] = {1}::combine(total{0}[e], {2});", id, op(id),
                            partial(id, "each"));
        });
      });
    });
    out_.block(fmt::format("if (a.phase / 2 == {})", phase / 2), [&] {
      for (const ValueId id : sweep.reductions) {
        combine_team(id);
        for_each_result("if (member == 0 && m > 0) {} = r{}[e];",
                        partial(id, "(a.phase % 2 ? a.splits : part)"), id);
      }
    });
    out_.block(fmt::format("if (a.phase > {} && m > 0)", phase + 1), [&] {
      for (const ValueId id : sweep.reductions)
        for_each_result("r{}[e] = {};", id, partial(id, "a.splits"));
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

void write_reduction(const Body& body) { Reduction(body).write(); }

}  // namespace kfuse::jit::cuda
