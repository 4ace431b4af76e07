#include "jit/cpu/convolution/fetcher.hpp"

#include "jit/cpu/frame.hpp"

namespace kfuse::jit::cpu {

Fetcher::Fetcher(std::byte* scratch)
    : table_(reinterpret_cast<Offsets*>(scratch)),
      addresses_(reinterpret_cast<std::int64_t*>(table_ + most_lines)) {}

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
  View lines{0, strides};
  count[how.run] = ceil_div(run_bytes, cache_line);
  lines.strides[how.run] = cache_line;
  if (volume(count, order) > most_lines) return;
  const std::span entries(table_,
                          static_cast<std::size_t>(tabulate(order, count, lines, lines, table_)));
  stream.offsets = {addresses_ + (1 + &stream - streams_.data()) * most_lines, entries.size()};
  std::ranges::transform(entries, stream.offsets.begin(), &Offsets::a);
}

void Fetcher::add(const Transfer& how, const ir::IndexMap& map, const PerDimension& sizes,
                  const PerDimension& first) {
  auto* const stream = std::ranges::find_if(
      streams_, [&](const Stream& each) { return each.map == &map || each.map == nullptr; });
  if (stream == streams_.end()) return;
  if (std::exchange(stream->map, &map) == nullptr) list(how, sizes, *stream);
  const std::int64_t base = map.base + offset_of(how.order, first, map.strides);
  const std::size_t count = std::min(stream->offsets.size(), most_lines - count_);
  for (std::size_t i = 0; i < count; ++i) addresses_[count_ + i] = base + stream->offsets[i];
  count_ += count;
}

}  // namespace kfuse::jit::cpu
