// A merge sort with a thread for each element, which finds its place by a binary search of the
// neighbouring runs. So one long row fills the device as many short ones do. Where only the first
// positions are wanted, each run keeps only that many.

#include "jit/cuda/codegen/nests.hpp"

namespace kfuse::jit::cuda {

const std::string_view sort_prelude = R"(namespace kf {

template <class T> struct alignas(sizeof(T) > 4 ? 16 : 8) Placed { T value; int position; };

// NaN is more than any number.
template <class T> KFUSE_INLINE bool precedes(T a, T b, bool descending) {
  const T low = descending ? b : a, high = descending ? a : b;
  return low < high || (low == low && high != high);
}

// Where element `i` goes when runs of 2^`from` become runs of 2^`to`, or -1 if it is dropped.
template <class T>
KFUSE_INLINE i64 merged_place(const Placed<T>* row, i64 i, i64 length, int from, int to, i64 count, bool descending) {
  const i64 run = i64(1) << from, own = i >> from << from, start = i >> to << to;
  const i64 end = minimum(start + (i64(1) << to), length);
  i64 rank = i - own;
  if (rank >= count) return -1;
  const T x = row[i].value;
  for (i64 first = start; first < end && rank < count; first += run) {
    u32 low = 0, high = first == own ? 0 : minimum(minimum(run, end - first), count);
    while (low < high) {
      const u32 middle = (low + high) / 2;
      const T other = row[first + middle].value;
      if (first < own ? !precedes(x, other, descending) : precedes(other, x, descending)) low = middle + 1;
      else high = middle;
    }
    rank += low;
  }
  return rank < count ? start + rank : -1;
}

}  // namespace kf
)";

void write_sort(const Body& body) {
  Writer& out = body.out;
  const ir::Instruction& sort = body.kernel.body.back();
  const std::size_t lane = body.schedule.lane();
  Scope scope = body.enter();
  out.line("using Placed = kf::Placed<{}>;", register_type(body.kernel[sort.args[0]].dtype));
  out.line("Placed* const runs = reinterpret_cast<Placed*>(a.partials) + a.phase % 2 * a.items;");
  out.line(
      "Placed* const shorter = reinterpret_cast<Placed*>(a.partials) + ~a.phase % 2 * a.items;");
  out.block("for (index_t item = thread; item < a.items; item += threads)", [&] {
    body.decompose("item", 0, lane);
    out.block("if (a.phase == 0)", [&] {
      body.evaluate(all_effects(body), {}, scope,
                    {1, 1, false, [&] { out.line("const u32 n = 1;"); }});
      out.line("continue;");
    });
    out.line("const index_t row = item - i{};", lane);
    out.line("const int bits = a.phase * {};", merge_bits);
    out.line(
        "const i64 place = kf::merged_place(shorter + row, i{0}, a.extent{0}, bits - {1}, bits, "
        "{2}, {3});",
        lane, merge_bits, scope[sort.args[1]], scope[sort.args[2]]);
    out.line("if (place < 0) continue;");
    out.block(fmt::format("if (u64(a.extent{} - 1) >> bits != 0)", lane), [&] {
      out.line("runs[row + place] = shorter[item];");
      out.line("continue;");
    });
    out.block("", [&] {
      out.line("const index_t i{} = place;", lane);
      out.line("a.base{}[{}] = shorter[item].position;", sort.slot, body.offset(sort.slot));
    });
  });
}

}  // namespace kfuse::jit::cuda
