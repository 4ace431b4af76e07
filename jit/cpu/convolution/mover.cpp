#include "jit/cpu/convolution/mover.hpp"

namespace kfuse::jit::cpu {
namespace {

constexpr std::int64_t turned_rows = 16;  // Whole vectors, on any processor.
constexpr std::int64_t turned_columns = 256;
constexpr std::int64_t least_call_elements = 256;

std::int64_t frame_bytes(const Form& form) {
  std::size_t words = 0;
  for (const Transfer* each : {&form.image, &form.weights, &form.result})
    words = std::max(words, FrameLayout(each->piece->kernel, each->schedule).size());
  return round_up(8 * static_cast<std::int64_t>(words), cache_line);
}

std::int64_t strip_stride(const Form& form) {
  return turned_columns * form.tile.element_bytes + cache_line;
}

std::int64_t stride_along(const PerDimension& strides, std::size_t d) {
  return d == no_dimension ? 0 : strides[d];
}

}  // namespace

std::int64_t Mover::bytes(const Form& form) {
  return frame_bytes(form) + turned_rows * strip_stride(form);
}

Mover::Mover(const Form& form, const ir::Arguments& arguments, KernelFunction function,
             std::byte* scratch, ir::IndexFault& fault)
    : form_(form),
      function_(function),
      frame_(reinterpret_cast<std::int64_t*>(scratch)),
      strip_{address_of(scratch) + frame_bytes(form), strip_stride(form)} {
  frame_[word::fault] = address_of(&fault);
  std::ranges::copy(arguments.params,
                    frame_ + FrameLayout(form.result.piece->kernel, form.result.schedule).param(0));
}

/// Takes `first` out of `left`, with those that carry on from it in every map and in the buffer.
Mover::Stretch Mover::join(const Job& job, const Box& box, const View& buffer, std::size_t first,
                           std::span<std::size_t>& left) {
  Stretch stretch{first, 1};
  const auto carries_on = [&](std::size_t d) {
    const auto in = [&](const PerDimension& strides) {
      return strides[d] == strides[first] * stretch.count;
    };
    return in(buffer.strides) && std::ranges::all_of(job.maps, in, &ir::IndexMap::strides);
  };
  std::size_t kept = 0;
  for (const std::size_t d : left) {
    if (d == first || box.count[d] == 1 || carries_on(d)) {
      if (d == first || box.count[d] > 1) stretch.count *= box.count[d];
    } else {
      left[kept++] = d;
    }
  }
  left = left.first(kept);
  return stretch;
}

void Mover::call(const Job& job, const PerDimension& point, Stretch rows, Stretch run,
                 Matrix buffer) const {
  const FrameLayout layout(job.how.piece->kernel, job.how.schedule);
  frame_[routine_word] = job.routine;
  frame_[word::rows] = rows.count;
  frame_[word::lanes] = run.count;
  for (std::size_t i = 0; i < job.maps.size(); ++i) {
    const ir::IndexMap& map = job.maps[i];
    frame_[layout.base(i)] = map.base + offset_of(job.how.order, point, map.strides);
    frame_[layout.row_stride(i)] = stride_along(map.strides, rows.dimension);
    frame_[layout.lane_stride(i)] = stride_along(map.strides, run.dimension);
  }
  frame_[layout.base(job.maps.size())] = buffer.address;
  frame_[layout.row_stride(job.maps.size())] = buffer.stride;
  function_(frame_);
}

void Mover::transpose(Matrix from, std::int64_t rows, std::int64_t columns, Matrix to) const {
  const MoveFrame frame{{},           routine::transpose, rows,       columns,
                        from.address, from.stride,        to.address, to.stride};
  function_(frame.unused.data());
}

/// The buffer has a row for each place of the run.
void Mover::turn(const Job& job, PerDimension point, Stretch rows, Stretch run,
                 Matrix buffer) const {
  const bool is_result = job.routine == routine::epilogue;
  if (job.how.is_memory && !is_result) {
    const ir::IndexMap& map = job.maps[0];
    return transpose(
        {map.base + offset_of(job.how.order, point, map.strides), map.strides[rows.dimension]},
        rows.count, run.count, buffer);
  }
  const std::int64_t first_row = point[rows.dimension];
  for (std::int64_t done = 0; done < run.count; done += turned_columns) {
    const Stretch some{run.dimension, std::min(turned_columns, run.count - done)};
    for (std::int64_t row = 0; row < rows.count; row += turned_rows) {
      const Stretch few{rows.dimension, std::min(turned_rows, rows.count - row)};
      const Matrix part{buffer.from_row(done).address + row * form_.tile.element_bytes,
                        buffer.stride};
      point[rows.dimension] = first_row + row;
      if (is_result) transpose(part, some.count, round_up(few.count, form_.tile.width), strip_);
      call(job, point, few, some, strip_);
      if (!is_result) transpose(strip_, few.count, some.count, part);
    }
    point[run.dimension] += turned_columns;
  }
}

void Mover::run(const Job& job, const Box& box, const View& buffer) const {
  const Transfer& how = job.how;
  std::array<std::size_t, ir::max_dimensions> dimensions{};
  const std::size_t skipped = how.turns() ? 1 : 0;
  std::span left(dimensions.begin(),
                 std::ranges::copy(std::span(how.order).subspan(skipped), dimensions.begin()).out);
  const Stretch run = left.empty() ? Stretch{} : join(job, box, buffer, how.run, left);
  // A call on a few short rows would be mostly overhead.
  const auto extent = [&](std::size_t d) { return box.count[d]; };
  if (!left.empty() && run.count * extent(left[0]) < least_call_elements)
    std::swap(left[0], *std::ranges::max_element(left, {}, extent));
  const Stretch rows = how.turns()    ? Stretch{how.order[0], box.count[how.order[0]]}
                       : left.empty() ? Stretch{}
                                      : join(job, box, buffer, left[0], left);
  PerDimension point = box.first;
  for_each_point(left, box.count, [&](const PerDimension& place) {
    for (const std::size_t d : left) point[d] = box.first[d] + place[d];
    const std::int64_t address = buffer.address + offset_of(left, place, buffer.strides);
    if (how.turns()) {
      turn(job, point, rows, run, {address, buffer.strides[run.dimension]});
    } else {
      call(job, point, rows, run, {address, stride_along(buffer.strides, rows.dimension)});
    }
  });
}

}  // namespace kfuse::jit::cpu
