#include "jit/cpu/product/worker.hpp"

#include <cstring>

namespace kfuse::jit::cpu {
namespace {

constexpr std::int64_t strip_rows = 16;            // Whole vectors, on any processor.
constexpr std::int64_t least_fetching_depth = 32;  // Less is over before a fetch could be arranged.
constexpr std::int64_t hot_sums_bytes = 8 << 10;
constexpr std::int64_t hot_rows_bytes = 8 << 10;

/// An odd number of cache lines, so that rows do not fall in the same sets.
std::int64_t stride_for(std::int64_t elements, const MicroTile& tile) {
  return round_up(round_up(elements, strip_rows) * tile.element_bytes, cache_line) | cache_line;
}

/// What is not written goes through the arithmetic too, where a subnormal would be slow.
void clear(std::int64_t address, std::int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  std::memset(reinterpret_cast<void*>(address), 0, static_cast<std::size_t>(bytes));
}

}  // namespace

Workspace::Workspace(const ir::Products& products, const Tiling& tiling) {
  const MicroTile& tile = tiling.tile;
  if (tiling.unpacks_into_dots) {
    depth_stride = stride_for(tiling.depth.extent, tile);
    sums_stride = stride_for(tiling.row_blocks.length(0), tile);
    block_bytes = tiling.lanes.extent * depth_stride;
    sums_bytes = tiling.lanes.extent * sums_stride;
    sums = round_up(8 * Pieces::words(products, tiling), cache_line);
    panels = sums + std::ssize(products.terms) * sums_bytes;
    size = panels + std::ssize(products.factors) * block_bytes;
    return;
  }
  const std::int64_t depth = round_up(tiling.buffered(tiling.depth_blocks.length(0)), strip_rows);
  const std::int64_t row_count = round_up(tiling.row_blocks.length(0), MicroTile::rows);
  const std::int64_t lane_count = round_up(tiling.lane_blocks.length(0), tile.lanes());
  const std::int64_t terms = std::ssize(products.terms);
  depth_stride = stride_for(depth, tile);
  rows_stride = stride_for(row_count, tile);
  sums_stride = stride_for(lane_count, tile);
  panel_bytes = depth * tile.lanes() * tile.element_bytes + cache_line;
  block_bytes = lane_count / tile.lanes() * panel_bytes;
  sums_bytes = row_count * sums_stride;
  bool turns_rows = false;
  for (std::size_t i = 0; i < tiling.factors.size(); ++i)
    turns_rows |= !tiling.is_in_lanes[i] && !tiling.factors[i].runs_along_depth;
  const std::int64_t packed = std::ranges::count(tiling.is_in_lanes, true);
  strip = round_up(8 * Pieces::words(products, tiling), cache_line);
  rows = strip + std::max({tile.lanes() * depth_stride, terms * strip_rows * rows_stride,
                           strip_rows * sums_stride});
  rows_at_once =
      std::max<std::int64_t>(hot_rows_bytes / depth_stride / MicroTile::rows, 1) * MicroTile::rows;
  sums = rows + std::max(turns_rows ? row_count + strip_rows : 0, rows_at_once) * depth_stride;
  panels = sums + terms * sums_bytes;
  size = panels + packed * block_bytes *
                      std::max<std::int64_t>(tiling.kept_columns * tiling.depth_blocks.count, 1);
}

Worker::Worker(const ir::Kernel& kernel, const ir::Arguments& arguments, const Tiling& tiling,
               const Workspace& workspace, KernelFunction function, std::byte* scratch,
               ir::IndexFault& fault)
    : kernel_(kernel),
      products_(*kernel.products),
      tiling_(tiling),
      tile_(tiling.tile),
      space_(workspace),
      function_(function),
      scratch_(address_of(scratch)),
      pieces_(products_, arguments, tiling, function, reinterpret_cast<std::int64_t*>(scratch),
              fault) {}

Worker::Block Worker::block_at(std::int64_t task, std::int64_t step, std::size_t term) const {
  const auto range = [](const Axis& axis, const Blocks& blocks, std::int64_t place) {
    return Range{axis, place * blocks.size, blocks.length(place)};
  };
  const std::int64_t column = task / tiling_.row_blocks.count;
  auto [left, right] = products_.terms[term];
  if (tiling_.is_in_lanes[left]) std::swap(left, right);
  return {task,
          step,
          term,
          column / tiling_.lane_blocks.count,
          range(tiling_.rows, tiling_.row_blocks, task % tiling_.row_blocks.count),
          range(tiling_.lanes, tiling_.lane_blocks, column % tiling_.lane_blocks.count),
          range(tiling_.depth, tiling_.depth_blocks, step),
          left,
          right};
}

/// The one that this thread is likely to have next.
Worker::Block Worker::after(const Block& block) const {
  if (block.term + 1 < products_.terms.size())
    return block_at(block.task, block.step, block.term + 1);
  if (block.step + 1 < tiling_.depth_blocks.count) return block_at(block.task, block.step + 1, 0);
  return block_at(std::min(block.task + 1, tiling_.task_count() - 1), 0, 0);
}

void Worker::fetch(std::size_t factor, const Block& block, Range side, std::int64_t calls) {
  const Tiling::Factor& how = tiling_.factors[factor];
  if (how.streamed == SIZE_MAX || frame_.depth < least_fetching_depth) return;
  const Range outer = how.runs_along_depth ? side : block.depth;
  const Range inner = how.runs_along_depth ? block.depth : side;
  const std::int64_t bytes =
      inner.count * static_cast<std::int64_t>(size_of(kernel_.accesses[how.streamed].dtype));
  const std::int64_t calls_per_row =
      std::max<std::int64_t>(calls / ceil_div(outer.count, MicroTile::rows), 1);
  const std::int64_t fetches = frame_.depth / MultiplyFrame::fetch_depth;
  frame_.ahead_step = ceil_div(bytes, calls_per_row * fetches);
  const std::int64_t share = frame_.ahead_step * fetches;
  ahead_ = {pieces_.locate(how.streamed, block.batch, outer, inner), outer.count,
            ceil_div(bytes, share), share};
}

void Worker::move(std::int64_t routine, Matrix from, std::int64_t rows, std::int64_t columns,
                  Matrix to) const {
  const MoveFrame frame{{},           routine,     rows,       columns,
                        from.address, from.stride, to.address, to.stride};
  function_(frame.unused.data());
}

/// `inner` is the axis that the factor runs along.
void Worker::move_factor(std::int64_t routine, std::size_t factor, std::int64_t batch, Range outer,
                         Range inner, Matrix to) const {
  const Tiling::Factor& how = tiling_.factors[factor];
  const std::int64_t columns = how.runs_along_depth ? tiling_.buffered(inner.count) : inner.count;
  Matrix from{scratch_ + space_.strip, stride_for(columns, tile_)};
  if (how.is_memory && pieces_.is_even(how.streamed, outer) &&
      pieces_.is_even(how.streamed, inner)) {
    from = pieces_.locate(how.streamed, batch, outer, inner);
  } else {
    pieces_.evaluate(factor, batch, outer, inner, from);
  }
  move(routine, from, outer.count, columns, to);
}

bool Worker::needs_packing(const Block& block) const {
  const auto shares_it = [&](const ir::Products::Term& term) {
    return term.left == block.lane_factor || term.right == block.lane_factor;
  };
  return (column_of(block) < packed_begin_ || column_of(block) >= packed_end_) &&
         std::ranges::none_of(std::span(products_.terms).first(block.term), shares_it);
}

/// Returns where the block's panels are, and sets the frame's strides for them.
std::int64_t Worker::pack_lanes(const Block& block) {
  const Tiling::Factor& how = tiling_.factors[block.lane_factor];
  const std::int64_t lanes = tile_.lanes();
  const std::int64_t stride = lanes * tile_.element_bytes;
  // What one strip reads just once is not worth a copy.
  if (tiling_.is_one_strip && how.is_memory && !how.runs_along_depth &&
      block.lanes.count % tile_.width == 0 && pieces_.is_even(how.streamed, block.lanes) &&
      pieces_.is_even(how.streamed, block.depth)) {
    const Matrix memory = pieces_.locate(how.streamed, block.batch, block.depth, block.lanes);
    frame_.panel_step = memory.stride;
    frame_.panel_stride = stride;
    return memory.address;
  }
  frame_.panel_step = tiling_.takes_dots ? space_.depth_stride : stride;
  frame_.panel_stride = space_.panel_bytes;
  std::int64_t place =
      std::ranges::count(tiling_.is_in_lanes | std::views::take(block.lane_factor), true);
  if (const std::int64_t kept = tiling_.kept_columns; kept > 0)
    place = (place * kept + column_of(block) % kept) * tiling_.depth_blocks.count + block.step;
  const std::int64_t first = scratch_ + space_.panels + place * space_.block_bytes;
  if (!needs_packing(block)) return first;
  if (tiling_.takes_dots) {
    pieces_.evaluate(block.lane_factor, block.batch, block.lanes, block.depth,
                     {first, space_.depth_stride});
  } else if (how.runs_along_depth) {
    for (std::int64_t lane = 0; lane < block.lanes.count; lane += lanes) {
      move_factor(routine::transpose, block.lane_factor, block.batch, block.lanes.part(lane, lanes),
                  block.depth, {first + lane / lanes * space_.panel_bytes, stride});
    }
  } else {
    for (std::int64_t k = 0; k < block.depth.count; k += strip_rows) {
      move_factor(routine::pack, block.lane_factor, block.batch, block.depth.part(k, strip_rows),
                  block.lanes, {first + k * stride, space_.panel_bytes});
    }
  }
  return first;
}

/// Makes a micro-tile's rows ready in a buffer. They are computed `at_once` at a time, so if that
/// is more than its own, those before it must have been asked for.
Matrix Worker::rows_for(const Block& block, std::int64_t first, std::int64_t at_once) const {
  const Tiling::Factor& how = tiling_.factors[block.row_factor];
  const Range rows = block.rows.part(first, MicroTile::rows);
  Matrix buffer{scratch_ + space_.rows, space_.depth_stride};
  if (!how.runs_along_depth) {
    for (std::int64_t k = 0; first == 0 && k < block.depth.count; k += strip_rows) {
      move_factor(routine::transpose, block.row_factor, block.batch,
                  block.depth.part(k, strip_rows), block.rows,
                  {buffer.address + k * tile_.element_bytes, buffer.stride});
    }
    buffer.address += first * buffer.stride;
  } else {
    const std::int64_t place = first % at_once;
    if (place == 0) {
      pieces_.evaluate(block.row_factor, block.batch, block.rows.part(first, at_once), block.depth,
                       buffer);
    }
    buffer = buffer.from_row(place);
  }
  if (rows.count < MicroTile::rows)
    clear(buffer.address + rows.count * buffer.stride,
          (MicroTile::rows - rows.count) * buffer.stride);
  return buffer;
}

void Worker::multiply_strip(Matrix rows, std::int64_t panels, std::int64_t lanes, Matrix sums) {
  frame_.rows = rows.address;
  frame_.row_stride = rows.stride;
  frame_.panel = panels;
  frame_.sums = sums.address;
  frame_.sum_stride = sums.stride;
  frame_.lanes = lanes;
  for (std::int64_t vectors = ceil_div(lanes, tile_.width); vectors > 0;) {
    const std::int64_t each = std::min(vectors, tile_.vectors);
    frame_.routine = routine::multiply + each - 1;
    frame_.panel_count = vectors / each;
    frame_.ahead = 0;
    if (ahead_.rows > 0) {
      frame_.panel_count = std::min(frame_.panel_count, ahead_.calls - ahead_.done);
      frame_.ahead = ahead_.memory.address + ahead_.done * ahead_.share;
      frame_.ahead_stride = ahead_.memory.stride;
      ahead_.done += frame_.panel_count;
    }
    function_(frame_.unused.data());
    vectors -= each * frame_.panel_count;
    frame_.panel += frame_.panel_count * frame_.panel_stride;
    frame_.sums += frame_.panel_count * tile_.lanes() * tile_.element_bytes;
    if (ahead_.done < ahead_.calls) continue;
    ahead_.done = 0;
    ahead_.rows -= MicroTile::rows;
    ahead_.memory.address += MicroTile::rows * ahead_.memory.stride;
  }
}

/// Starts on what the block's calls are to fetch. Returns whether that is its own later rows.
bool Worker::start_fetching(const Block& block, const Block& next) {
  const std::int64_t panel_count = ceil_div(block.lanes.count, tile_.lanes());
  const std::int64_t strips = ceil_div(block.rows.count, MicroTile::rows);
  ahead_.rows = 0;
  if (tiling_.streams_lanes() && needs_packing(next) &&
      (next.task == block.task || column_of(next) != column_of(block))) {
    fetch(next.lane_factor, next, next.lanes, panel_count * strips);
    return false;
  }
  if (!tiling_.factors[block.row_factor].runs_along_depth) {
    fetch(next.row_factor, next, next.rows, panel_count * strips);
    return false;
  }
  if (strips > 1)
    fetch(block.row_factor, block, block.rows.part(MicroTile::rows, INT64_MAX),
          panel_count * (strips - 1));
  return true;
}

void Worker::multiply(const Block& block) {
  const std::int64_t panels = pack_lanes(block);
  frame_.depth = tiling_.buffered(block.depth.count);
  frame_.adds = block.step;
  const Block next = after(block);
  const bool fetches_strips = start_fetching(block, next);
  const Tiling::Factor& how = tiling_.factors[block.row_factor];
  const bool is_readable = how.is_memory && how.runs_along_depth;
  const bool is_in_place = is_readable && pieces_.is_even(how.streamed, block.depth);
  const bool stores = tiling_.is_plain_store && block.lanes.count % tile_.width == 0 &&
                      pieces_.is_even(products_.epilogue.sources[0], block.lanes);
  const bool finishes = next.step == 0 && next.term == 0 && !tiling_.turns_sums;
  // Sums that are made in one go leave at once, and the next take their place in the cache.
  const bool reuses_sums = finishes && block.step == 0 && block.term == 0;
  const std::int64_t rows_at_once = is_in_place ? MicroTile::rows : space_.rows_at_once;
  std::int64_t even_end = 0;  // The rows before it are evenly spaced from these:
  Matrix source;
  Matrix result;
  for (std::int64_t row = 0, unfinished = 0; row < block.rows.count; row += MicroTile::rows) {
    const std::int64_t end = std::min(row + MicroTile::rows, block.rows.count);
    if (row >= even_end) {
      const Range rest = block.rows.part(row, INT64_MAX);
      even_end = block.rows.count;
      const auto locate = [&](std::size_t access, Range inner) {
        even_end = std::min(even_end, row + pieces_.run_length(access, rest));
        return pieces_.locate(access, block.batch, rest, inner);
      };
      // Even if it is not read there: a strip's sums must go to one place for the whole depth.
      if (is_readable) source = locate(how.streamed, block.depth);
      if (stores) result = locate(products_.epilogue.sources[0], block.lanes);
    }
    const bool is_regular = row + MicroTile::rows <= even_end;
    const Matrix rows = is_in_place && is_regular ? source : rows_for(block, row, rows_at_once);
    if (fetches_strips && end == block.rows.count) {
      fetch(next.row_factor, next, next.rows.part(0, MicroTile::rows),
            ceil_div(block.lanes.count, tile_.lanes()));
    }
    const Matrix waiting{
        scratch_ + space_.sums + (reuses_sums ? 0 : unfinished * space_.sums_stride),
        space_.sums_stride};
    Matrix sums = waiting.from_row(row - unfinished);
    sums.address += static_cast<std::int64_t>(block.term) * space_.sums_bytes;
    multiply_strip(rows, panels, block.lanes.count, stores && is_regular ? result : sums);
    source = source.from_row(MicroTile::rows);
    result = result.from_row(MicroTile::rows);
    if (end < block.rows.count && !stores && (end - unfinished) * sums.stride < hot_sums_bytes)
      continue;
    if (finishes && !(stores && is_regular)) {
      pieces_.finish(block.batch, block.rows.part(unfinished, end - unfinished), block.lanes,
                     waiting, space_.sums_bytes);
    }
    unfinished = end;
  }
}

void Worker::finish_turned(const Block& block) const {
  const Matrix sums{scratch_ + space_.sums, space_.sums_stride};
  const Matrix strip{scratch_ + space_.strip, space_.rows_stride};
  const std::int64_t strip_bytes = strip_rows * strip.stride;
  for (std::int64_t lane = 0; lane < block.lanes.count; lane += strip_rows) {
    const Range lanes = block.lanes.part(lane, strip_rows);
    for (std::int64_t term = 0; term < std::ssize(products_.terms); ++term) {
      move(routine::transpose,
           {sums.address + term * space_.sums_bytes + lane * tile_.element_bytes, sums.stride},
           block.rows.count, round_up(lanes.count, tile_.width),
           {strip.address + term * strip_bytes, strip.stride});
    }
    pieces_.finish(block.batch, lanes, block.rows, strip, strip_bytes);
  }
}

void Worker::unpack_into_dots(std::int64_t task) {
  const Matrix sums{scratch_ + space_.sums, space_.sums_stride};
  const Block block = block_at(task, 0, 0);
  for (std::size_t term = 0; term < products_.terms.size(); ++term) {
    const Block own = block_at(task, 0, term);
    const Matrix lanes{
        scratch_ + space_.panels + static_cast<std::int64_t>(own.lane_factor) * space_.block_bytes,
        space_.depth_stride};
    if (needs_packing(own))
      pieces_.evaluate(own.lane_factor, own.batch, own.lanes,
                       {tiling_.depth, 0, tiling_.depth.extent}, lanes);
    pieces_.take_dots(
        own.row_factor, own.batch, own.rows, lanes, own.lanes.count,
        {sums.address + static_cast<std::int64_t>(term) * space_.sums_bytes, sums.stride});
  }
  packed_begin_ = column_of(block);
  packed_end_ = packed_begin_ + 1;
  pieces_.finish(block.batch, block.lanes, block.rows, sums, space_.sums_bytes);
}

void Worker::run_task(std::int64_t task) {
  if (tiling_.unpacks_into_dots) return unpack_into_dots(task);
  for (std::int64_t step = 0; step < tiling_.depth_blocks.count; ++step) {
    for (std::size_t term = 0; term < products_.terms.size(); ++term)
      multiply(block_at(task, step, term));
  }
  const Block first = block_at(task, 0, 0);
  if (tiling_.kept_columns > 0 && needs_packing(first)) {
    packed_begin_ = column_of(first);
    packed_end_ = packed_begin_ + 1;
  }
  if (tiling_.turns_sums) finish_turned(first);
}

}  // namespace kfuse::jit::cpu
