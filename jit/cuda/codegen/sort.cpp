// The first launch computes the keys and sorts a tile of them in each block, where short rows lie
// several to a tile. Each later one merges pairs of sorted runs, a tile of the result to a block.
// So one long row fills the device as many short ones do. Where only the first positions are
// wanted, each run keeps only that many.
//
// A scatter sorts its points by their offsets, which brings those that meet together, in order. One
// more launch then makes the changes. The leading dimensions are those that share one order.

#include "jit/cuda/codegen/nests.hpp"
#include "jit/cuda/codegen/parameters.hpp"

#include <algorithm>

namespace kfuse::jit::cuda {
namespace {

using ir::Op;
using ir::ValueId;

class Sort {
 public:
  explicit Sort(const Body& body)
      : body_(body),
        out_(body.out),
        kernel_(body.kernel),
        schedule_(body.schedule),
        first_sorted_(schedule_.rank() - schedule_.sorted_rank),
        scope_(body.enter()) {
    for (const ValueId id : all_effects(body))
      (kernel_[id].op == Op::check ? checks_ : placings_).push_back(id);
  }

  void write() {
    out_.line("using Key = u{};", 8 * key_bytes(kernel_));
    out_.line("using Placed = kf::Placed<Key>;");
    out_.line("Placed* const both = reinterpret_cast<Placed*>(a.partials);");
    out_.line("const u64 places = u64(a.items) * a.chunks;");
    out_.line("const Placed* const sorted = both + ~a.phase % 2 * places;");
    out_.block("if (a.phase < a.sweeps)", [&] { write_tiles(); });
    if (kernel_.has_scatter) out_.block("else", [&] { write_changes(); });
  }

 private:
  void locate_row(std::string_view row) const {
    body_.decompose(row, schedule_.shared_rank, first_sorted_ - 1);
  }
  void locate_in_row(std::string_view position) const {
    body_.decompose(position, first_sorted_, schedule_.lane());
  }

  /// Declares a slot of the tile, with its row and its rank in that row's share of the tile.
  void locate_slot(std::string_view turn) const {
    out_.line("const u32 slot = ({}) * a.members + threadIdx.x, rank = slot & (share - 1);", turn);
    out_.line("const index_t row = first_row + (slot >> a.row_bits);");
    out_.line("const u32 n = threadIdx.x < a.members && row < a.items && rank < filled;");
  }

  void write_tiles() {
    out_.line("__shared__ kf::Tile<Placed, {}> tile;", small_block * sorted_per_thread);
    out_.line("const u32 share = 1 << a.row_bits, length = a.chunks;");
    out_.line("const index_t tiles = a.work / a.groups;");
    if (kernel_.has_sort) body_.decompose("0", 0, schedule_.shared_rank - 1U);
    out_.block("for (index_t work = blockIdx.x; work < a.work; work += gridDim.x)", [&] {
      out_.line(
          "const index_t first_row = work / tiles * (a.members * kf::in_hand >> a.row_bits);");
      out_.line("u32 first = work % tiles * share, filled;");
      out_.line("__syncthreads();");
      out_.block("if (a.phase == 0)", [&] { write_first_tile(); });
      out_.block("else", [&] { write_merged_tile(); });
      out_.unrolled('t', sorted_per_thread, [&] {
        locate_slot("t");
        out_.line("if (n == 0) continue;");
        write_slot();
      });
    });
  }

  void write_first_tile() {
    const ir::Instruction& placing = kernel_[placings_[0]];
    std::vector<ValueId> roots = checks_;
    std::ranges::copy(key_operands(placing), std::back_inserter(roots));
    out_.line("filled = kf::minimum(share, length - first);");
    if (kernel_.has_scatter) body_.decompose("0", 0, schedule_.shared_rank - 1U);
    const auto locate = [&] {
      locate_slot("turn + u");
      locate_row("row");
      locate_in_row("first + rank");
    };
    out_.unrolled('t', sorted_per_thread, [&] {
      out_.line("if (threadIdx.x < a.members) tile[t * a.members + threadIdx.x] = Placed::last();");
    });
    out_.line("#pragma unroll 1");
    out_.block(
        fmt::format("for (u32 turn = 0; turn < kf::in_hand; turn += {})", schedule_.unroll), [&] {
          Scope scope = scope_;
          body_.evaluate(
              roots, {}, scope, {schedule_.unroll, 1, false, locate}, [&](const Scope& point) {
                const auto& [value, offset, third] = placing.args;
                out_.line(
                    "tile[slot] = {{first + rank, {}}};",
                    kernel_.has_sort
                        ? fmt::format("kf::key_of<Key>({}, {})", point[value], point[third])
                        : fmt::format("{} ? Key({}) : kf::no_offset", point[third], point[offset]));
              });
        });
    out_.line("kf::sort_tile(tile, a.members, share, a.count);");
    out_.line("filled = kf::minimum(filled, a.count);");
  }

  void write_merged_tile() const {
    out_.line("const u32 run = share << (a.phase - 1);");
    out_.line(
        "const u32 per_pair = ((kf::minimum<u64>(2 * u64(run), a.count) - 1) >> a.row_bits) + 1;");
    out_.line(
        "const u32 number = work % tiles, left = number / per_pair * 2 * run, skipped = number % "
        "per_pair * share;");
    out_.line(
        "const u32 left_count = kf::minimum(run, length - left), right_count = kf::minimum(run, "
        "length - left - left_count);");
    out_.line(
        "const kf::Pair pair = {{left, kf::minimum(left_count, a.count), left + run, "
        "kf::minimum(right_count, a.count)}};");
    out_.line(
        "filled = kf::merge_tile(tile, a.members, sorted + u64(first_row) * length, pair, skipped, "
        "a.count);");
    out_.line("first = left + skipped;");
  }

  void write_slot() const {
    const auto keep = [&] {
      out_.line("both[a.phase % 2 * places + u64(row) * length + first + rank] = tile[slot];");
    };
    if (kernel_.has_scatter) return keep();
    out_.block("if (a.phase + 1 < a.sweeps)", keep);
    out_.block("else", [&] {
      const std::size_t slot = kernel_[placings_[0]].slot;
      locate_row("row");
      locate_in_row("first + rank");
      out_.line("a.base{}[{}] = tile[slot].position;", slot, body_.offset(slot));
    });
  }

  [[nodiscard]] std::string element(const ir::Instruction& scatter) const {
    return fmt::format("a.base{}[{} + i64(runs.point[u].key)]", scatter.slot,
                       body_.offset(scatter.slot));
  }

  void write_changes() {
    const int members = schedule_.run_team;
    const int stretch = members * schedule_.unroll;
    out_.line("const index_t stretches = (a.chunks - 1) / {} + 1;", stretch);
    out_.block(
        fmt::format("for (index_t team = thread / {0}; team < a.work / {0}; team += threads / {0})",
                    members),
        [&] {
          out_.line("const index_t line = team / a.columns, row = line / stretches;");
          body_.decompose("team % a.columns", 0, schedule_.shared_rank - 1U);
          locate_row("row");
          out_.line(
              "kf::Runs<{}, {}> runs(sorted + u64(row) * a.chunks, a.chunks, line % stretches * "
              "{});",
              members, schedule_.unroll, stretch);
          for (const ValueId id : placings_)
            out_.line("{} carry{} = 0;", register_type(kernel_[id].dtype), id);
          const bool adds = kernel_[placings_[0]].op == Op::scatter_add;
          out_.line("#pragma unroll 1");
          out_.block("do", [&] { write_stretch(adds); });
          out_.line("while ({});", adds ? "runs.goes_on()" : "false");
        });
  }

  /// Of the values that are put in one place, only the last is worked out.
  void write_stretch(bool adds) const {
    const auto points = [&](const char* wanted) {
      return Chunks{schedule_.unroll, 1, false, [this, wanted] {
                      out_.line("const u32 n = {};", wanted);
                      locate_in_row("runs.point[u].position");
                    }};
    };
    std::vector<ValueId> values;
    for (const ValueId id : placings_) {
      values.push_back(kernel_[id].args[0]);
      out_.line("{} changed{}[{}] = {{}};", register_type(kernel_[id].dtype), id, schedule_.unroll);
    }
    out_.line("runs.look();");
    Scope scope = scope_;
    body_.evaluate(values, {}, scope, points(adds ? "runs.is_own[u]" : "runs.ends[u]"),
                   [&](const Scope& point) {
                     for (const ValueId id : placings_) {
                       const ir::Instruction& scatter = kernel_[id];
                       out_.line("changed{}[u] = {};", id, point[scatter.args[0]]);
                       if (!adds) continue;
                       out_.line("if (runs.starts[u]) changed{}[u] = {};", id,
                                 sum_of(from_memory(element(scatter), scatter.dtype),
                                        point[scatter.args[0]], scatter.dtype));
                     }
                   });
    for (const ValueId id : adds ? std::span(placings_) : std::span<const ValueId>()) {
      out_.line("runs.add_up(changed{0}, carry{0}, []({1} x, {1} y) -> {1} {{ return {2}; }});", id,
                register_type(kernel_[id].dtype), sum_of("x", "y", kernel_[id].dtype));
    }
    body_.for_each_element(points(adds ? "runs.is_own[u] && runs.ends[u]" : "runs.ends[u]"), [&] {
      for (const ValueId id : placings_)
        out_.line("{} = {};", element(kernel_[id]),
                  to_memory(fmt::format("changed{}[u]", id), kernel_[id].dtype));
    });
  }

  const Body& body_;
  Writer& out_;
  const ir::Kernel& kernel_;
  const Schedule& schedule_;
  const std::size_t first_sorted_;  // Dimension.
  const Scope scope_;
  std::vector<ValueId> checks_;
  std::vector<ValueId> placings_;  // A complex scatter is two, with one offset.
};

}  // namespace

void write_sort(const Body& body) { Sort(body).write(); }

}  // namespace kfuse::jit::cuda
