#include "ir/layout.hpp"

#include "ir/fail.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

namespace kfuse::ir {
namespace {

/// Any multiple of `step` from 0 to `reach`.
struct Term {
  std::int64_t step = 0;
  std::int64_t reach = 0;
};

/// Writes one term per axis that moves, and returns the end of them.
Term* append_terms(const Region& region, Term* out) {
  for (std::size_t axis = 0; axis < region.shape.size(); ++axis) {
    if (region.shape[axis] == 1) continue;
    const std::int64_t step = std::abs(region.strides[axis]) * region.element_bytes;
    *out++ = {step, step * (region.shape[axis] - 1)};
  }
  return out;
}

/// Whether one choice from each term, largest step first, can add up to `target`. The problem is
/// NP-hard, so it says yes once `budget` runs out; real layouts take a step or two per axis.
bool may_sum_to(std::span<const Term> terms, std::int64_t target, int& budget) {
  if (terms.empty() || terms.front().step == 0) return target == 0;
  std::int64_t rest = 0;
  for (const Term& term : terms.subspan(1)) rest += term.reach;
  const Term& term = terms.front();
  for (std::int64_t part = std::min(term.reach, target / term.step * term.step);
       part >= 0 && target - part <= rest; part -= term.step) {
    --budget;
    if (budget < 0 || may_sum_to(terms.subspan(1), target - part, budget)) return true;
  }
  return false;
}

}  // namespace

Strides contiguous_strides(const Shape& shape) {
  Strides strides = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Dims order_with_last(std::size_t rank, AxisSet inner) {
  Dims order;
  for (const int side : {0, 1}) {
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if ((inner >> axis & 1) == side) order.push_back(axis);
    }
  }
  return order;
}

Strides dense_strides(const Shape& shape, AxisSet inner) {
  if (inner == 0) return contiguous_strides(shape);
  Strides strides = shape;
  std::int64_t stride = 1;
  const Dims order = order_with_last(shape.size(), inner);
  for (const std::int64_t axis : order | std::views::reverse)
    strides[axis] = std::exchange(stride, stride * shape[axis]);
  return strides;
}

bool is_contiguous(const Shape& shape, const Strides& strides) {
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
  }
  return true;
}

void check_strides(std::string_view op, const Shape& shape, const Strides& strides) {
  if (strides.size() != shape.size()) {
    fail(ErrorCode::invalid_shape, "{}: strides {} do not have one entry per axis of shape {}", op,
         strides, shape);
  }
  double reach = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    reach += std::abs(static_cast<double>(strides[axis])) * static_cast<double>(shape[axis]);
  }
  if (reach > 0x1p58) {
    fail(ErrorCode::invalid_shape, "{}: strides {} with shape {} overflow an offset", op, strides,
         shape);
  }
}

Placement place_slice(const Operation& slice, Placement base) {
  const auto element_bytes = static_cast<std::int64_t>(size_of(slice.dtype));
  for (std::size_t axis = 0; axis < base.strides.size(); ++axis) {
    base.data += slice.starts[axis] * base.strides[axis] * element_bytes;
    base.strides[axis] *= slice.steps[axis];
  }
  return base;
}

std::optional<Placement> place_view(const Operation& view, const Shape& base_shape,
                                    const Placement& base) {
  Placement result{base.data, view.shape};
  Strides& strides = result.strides;
  switch (view.op) {
    case Op::contiguous:
      if (!is_contiguous(base_shape, base.strides)) return std::nullopt;
      strides = contiguous_strides(view.shape);
      return result;
    case Op::slice: return place_slice(view, base);
    case Op::window:
      strides = base.strides;
      strides.push_back(base.strides[view.axes[0]]);
      return result;
    case Op::merge: {
      strides = contiguous_strides(view.shape);
      std::size_t inner = no_axis;
      for (std::size_t axis = base_shape.size(); axis-- > 0;) {
        if (view.axes[axis] == no_axis) continue;
        if (inner == no_axis || view.axes[inner] != view.axes[axis]) {
          strides[view.axes[axis]] = base.strides[axis];
        } else if (base.strides[axis] != base.strides[inner] * base_shape[inner]) {
          return std::nullopt;
        }
        inner = axis;
      }
      return result;
    }
    default: {
      Strides next = base.strides;
      for (std::size_t axis = strides.size(); axis-- > 0;) {
        const std::uint8_t from = view.axes[axis];
        strides[axis] =
            from == no_axis ? 0 : std::exchange(next[from], next[from] * view.shape[axis]);
      }
      return result;
    }
  }
}

Region::Region(const Shape& extents, DType dtype, const Placement& placement)
    : element_bytes(static_cast<std::int64_t>(size_of(dtype))),
      shape(extents),
      strides(placement.strides) {
  if (element_count(shape) == 0) return;
  first = begin = reinterpret_cast<std::uintptr_t>(placement.data);
  end = first + size_of(dtype);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t reach = strides[axis] * (shape[axis] - 1) * element_bytes;
    (reach < 0 ? begin : end) += static_cast<std::uintptr_t>(reach);
  }
}

bool may_overlap(const Region& a, const Region& b) {
  if (a.begin >= b.end || b.begin >= a.end) return false;
  // A byte is shared if some offset up from a's first byte and some offset down from b's last byte
  // add up to the distance between those two.
  std::array<Term, 2 * max_rank + 1> terms{};
  *append_terms(b, append_terms(a, terms.data())) = {1, a.element_bytes + b.element_bytes - 2};
  std::ranges::sort(terms, std::greater{}, &Term::step);
  std::size_t count = 0;
  for (const Term& term : terms) {
    if (count > 0 && terms[count - 1].step == term.step) {
      terms[count - 1].reach += term.reach;
    } else {
      terms[count++] = term;
    }
  }
  int budget = 1000;
  return may_sum_to(std::span(terms).first(count), static_cast<std::int64_t>(b.end - 1 - a.begin),
                    budget);
}

bool coincide(const Region& a, const Region& b) {
  if (a.first != b.first || a.element_bytes != b.element_bytes || a.shape != b.shape) return false;
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool may_overlap_itself(const Region& region) {
  if (region.begin == region.end) return false;
  std::array<Term, max_rank> terms{};
  terms.fill({INT64_MAX, 0});
  append_terms(region, terms.data());
  std::ranges::sort(terms, {}, &Term::step);
  std::int64_t covered = region.element_bytes;
  for (const Term& term : terms) {
    if (term.step < covered) return true;
    covered += term.reach;
  }
  return false;
}

void RegionSet::sort() {
  std::ranges::sort(entries_, {}, [](const Entry& entry) { return entry.region.begin; });
  std::uintptr_t reach = 0;
  for (Entry& entry : entries_) entry.reach = reach = std::max(reach, entry.region.end);
}

}  // namespace kfuse::ir
