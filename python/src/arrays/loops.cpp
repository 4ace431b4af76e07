#include "python/src/arrays/loops.hpp"

#include <cstring>

namespace kfuse::python::arrays {
namespace {

constexpr std::size_t most_operands = 3;
// A call for each row costs more than a stride does, if the rows are shorter than this.
constexpr npy_intp least_row = 6;

struct Run {
  npy_intp extent;
  std::array<npy_intp, most_operands> steps;
};

/// `axis` counts from the end.
npy_intp step_along(const Strided& x, std::int64_t axis) {
  const bool has_axis = x.view != nullptr && -axis <= std::ssize(x.view->shape);
  return has_axis && x.view->shape[axis] != 1 ? x.view->strides[axis] : 0;
}

template <npy_intp bytes>
void copy_row(char** data, const npy_intp* extent, const npy_intp* steps, void* /*unused*/) {
  const char* from = data[0];
  char* to = data[1];
  const auto [count, from_step, to_step] = std::tuple(*extent, steps[0], steps[1]);
  if (from_step == bytes && to_step == bytes) {
    std::memmove(to, from, static_cast<std::size_t>(count * bytes));
    return;
  }
  for (npy_intp i = 0; i < count; ++i) std::memmove(to + i * to_step, from + i * from_step, bytes);
}

PyUFuncGenericFunction copier_of(std::int64_t bytes) {
  static constexpr std::array copiers = {copy_row<1>, copy_row<2>, copy_row<4>, copy_row<8>,
                                         copy_row<16>};
  return copiers[static_cast<std::size_t>(std::countr_zero(static_cast<std::uint64_t>(bytes)))];
}

}  // namespace

void run_loop(PyUFuncGenericFunction loop, void* loop_data, const Shape& shape, const Dims* order,
              std::span<const Strided> operands) {
  std::array<Run, max_rank> runs;  // The fastest first, with any that lie end to end as one.
  std::size_t count = 0;
  for (std::int64_t place = -1; place >= -std::ssize(shape); --place) {
    const std::int64_t axis = order != nullptr ? (*order)[place] - std::ssize(shape) : place;
    if (shape[axis] == 0) return;
    if (shape[axis] == 1) continue;
    Run run{shape[axis], {}};
    bool continues = count > 0;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      run.steps[i] = step_along(operands[i], axis);
      continues = continues && run.steps[i] == runs[count - 1].steps[i] * runs[count - 1].extent;
    }
    continues ? void(runs[count - 1].extent *= run.extent) : void(runs[count++] = run);
  }
  if (count == 0) runs[count++] = {1, {}};
  if (count > 1 && runs[0].extent < least_row)
    std::swap(runs[0], *std::ranges::max_element(std::span(runs).first(count), {}, &Run::extent));

  std::array<char*, most_operands> data{};
  for (std::size_t i = 0; i < operands.size(); ++i) data[i] = operands[i].data;
  std::array<npy_intp, max_rank> position{};
  for (std::size_t axis = 0; axis < count;) {
    std::array row = data;
    loop(row.data(), &runs[0].extent, runs[0].steps.data(), loop_data);
    for (axis = 1; axis < count; ++axis) {
      const bool wraps = ++position[axis] == runs[axis].extent;
      const npy_intp moves = wraps ? 1 - std::exchange(position[axis], 0) : 1;
      for (std::size_t i = 0; i < operands.size(); ++i) data[i] += moves * runs[axis].steps[i];
      if (!wraps) break;
    }
  }
}

bool may_spoil(const Strided& written, const Strided& read) {
  if (read.view == nullptr) return false;
  const auto ends = [](const Strided& x) {
    const auto [first, end] = x.view->bounds();
    return std::pair(number_of(x.data + first - x.view->offset),
                     number_of(x.data + end - x.view->offset));
  };
  const auto [first, end] = ends(written);
  const auto [other_first, other_end] = ends(read);
  if (end <= other_first || other_end <= first) return false;
  return written.data != read.data || written.view->itemsize() != read.view->itemsize() ||
         written.view->shape != read.view->shape || written.view->strides != read.view->strides;
}

bool assign_at_once(const Array& to, const Geometry& view, nb::handle value) {
  if (view.size() >= shared->least_recorded || !to.is_writable) return false;
  Element element;
  Strided source{element.bytes.data()};
  if (const Array* from = array_in(value)) {
    if (from->geometry.type != view.type || !from->storage().is_readable() ||
        (from->geometry.shape != view.shape && !broadcasts_to(from->geometry.shape, view.shape)))
      return false;
    source = {from->data(), &from->geometry};
  } else if (!is_number(value) || !pack(value, view.type, element)) {
    return false;
  }
  Storage& storage = to.storage();
  if (!storage.is_writable()) return false;
  const std::array operands = {source, Strided{storage.data() + view.offset, &view}};
  if (may_spoil(operands[1], source) || (view.shape.size() > 1 && view.may_repeat())) return false;
  storage.note_write();
  run_loop(copier_of(view.itemsize()), nullptr, view.shape, nullptr, operands);
  return true;
}

}  // namespace kfuse::python::arrays
