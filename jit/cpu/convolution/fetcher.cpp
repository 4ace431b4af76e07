#include "jit/cpu/convolution/fetcher.hpp"

#include "jit/cpu/frame.hpp"

namespace kfuse::jit::cpu {

Fetcher::Fetcher(std::byte* scratch)
    : tables_(reinterpret_cast<Offsets*>(scratch)),
      runs_(reinterpret_cast<TabledFrame::Run*>(tables_ + most_streams * most_runs)) {}

/// It lists none if they are too many, or if they do not lie in runs.
void Fetcher::list(const Transfer& how, PerDimension count, Stream& stream) {
  const PerDimension& strides = stream.map->strides;
  std::int64_t run_bytes = strides[how.run];
  if (run_bytes <= 0 || run_bytes > std::int64_t{sizeof(double)}) return;
  Dimensions order = how.order;
  std::ranges::sort(order, {}, [&](std::size_t d) { return std::abs(strides[d]); });
  for (const std::size_t d : order) {
    if (strides[d] == run_bytes) run_bytes *= count[d];
    if (strides[d] >= 0 && strides[d] < run_bytes) count[d] = 1;
  }
  const std::int64_t runs = volume(count, order);
  stream.lines = ceil_div(run_bytes, cache_line);
  if (runs > most_runs || runs * stream.lines > most_lines) return;
  Offsets* const table = tables_ + (&stream - streams_.data()) * most_runs;
  const View view{0, strides};
  stream.starts = {table, static_cast<std::size_t>(tabulate(order, count, view, view, table))};
}

void Fetcher::add(const Transfer& how, const ir::IndexMap& map, const PerDimension& sizes,
                  const PerDimension& first) {
  auto* const stream = std::ranges::find_if(
      streams_, [&](const Stream& each) { return each.map == &map || each.map == nullptr; });
  if (stream == streams_.end()) return;
  if (std::exchange(stream->map, &map) == nullptr) list(how, sizes, *stream);
  const std::int64_t base = map.base + offset_of(how.order, first, map.strides);
  for (const Offsets& start : stream->starts) {
    const std::int64_t lines = std::min(stream->lines, most_lines - lines_);
    if (lines == 0 || run_count_ == most_runs) return;
    runs_[run_count_++] = {base + start.a, lines * cache_line};
    lines_ += lines;
  }
}

void Fetcher::hand_to(TabledFrame& frame, std::int64_t stretches) {
  frame.ahead = runs_;
  frame.ahead_share = ceil_div(lines_, std::max<std::int64_t>(stretches, 1));
  frame.ahead_lines = std::exchange(lines_, 0);
  run_count_ = 0;
}

}  // namespace kfuse::jit::cpu
