#include "ir/interpreter.hpp"

#include "ir/convolution.hpp"
#include "ir/fail.hpp"
#include "ir/types.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <functional>
#include <map>
#include <utility>

namespace kfuse::ir {
namespace {

Dims position_of(std::size_t flat, const Shape& shape) {
  Dims position = shape;
  auto rest = static_cast<std::int64_t>(flat);
  for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
    position[axis] = rest % shape[axis];
  }
  return position;
}

double mean_of(const Numbers& row, auto term) {
  long double total = 0;
  for (const Number& value : row) total += term(value.real);
  return static_cast<double>(total / static_cast<long double>(row.size()));
}

DType widest(DType dtype) {
  if (is_inexact(dtype)) return is_complex(dtype) ? DType::complex128 : DType::float64;
  return dtype == DType::uint64 ? dtype : DType::int64;
}

/// NaN is more than any number.
bool is_less(const Number& a, const Number& b) {
  if (std::isnan(a.real) || std::isnan(b.real)) return !std::isnan(a.real);
  return std::pair(a.real, a.integer) < std::pair(b.real, b.integer);
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, std::span<const std::byte* const> addresses)
      : graph_(graph), addresses_(addresses) {}

  std::vector<Numbers> run() {
    for (id_ = 0; id_ < graph_.structure.size(); ++id_) {
      node_ = graph_.structure[id_];
      operands_ = graph_.structure.operands(id_);
      const Shape shape = graph_.shape(id_);
      Numbers& result = values_.emplace_back(static_cast<std::size_t>(element_count(shape)));
      if (reduces(node_.op) && !is_product(node_.op)) {
        reduce(result);
        continue;
      }
      if (node_.op == Op::argsort) {
        sort(result);
        continue;
      }
      for (std::size_t i = 0; i < result.size(); ++i) result[i] = element(i, position_of(i, shape));
      if (scatters(node_.op)) scatter(result);
    }
    return std::move(values_);
  }

 private:
  /// An operand's element, with broadcasting.
  [[nodiscard]] Number at(std::size_t operand, const Dims& position) const {
    const Shape shape = graph_.shape(operands_[operand]);
    std::int64_t flat = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t index = position[position.size() - shape.size() + axis];
      flat = flat * shape[axis] + (shape[axis] == 1 ? 0 : index);
    }
    return values_[operands_[operand]].at(static_cast<std::size_t>(flat));
  }

  [[nodiscard]] Number at(std::size_t operand, const Dims& position, DType as) const {
    return convert(at(operand, position), graph_.structure[operands_[operand]].dtype, as);
  }

  [[nodiscard]] std::int64_t number(std::size_t i) const {
    return graph_.number(node_.first_number + i);
  }

  [[nodiscard]] Number element(std::size_t flat, Dims position) const {
    switch (node_.op) {
      case Op::input: return input(position);
      case Op::full:
        if (!is_inexact(node_.dtype)) return convert({0, number(0)}, DType::int64, node_.dtype);
        return {float_from_bits(part_type(node_.dtype), number(0)), 0,
                float_from_bits(part_type(node_.dtype), graph_.operation(id_).imaginary_bits)};
      case Op::arange: {
        const Number value{at(0, {}).real + at(1, {}).real * static_cast<double>(position[0]),
                           at(0, {}).integer + at(1, {}).integer * position[0]};
        return convert(value, node_.operand_dtype, node_.dtype);
      }
      case Op::split:
      case Op::merge:
      case Op::contiguous:
      case Op::scatter:
      case Op::scatter_add:
      case Op::write: return values_[operands_[0]][flat];
      case Op::broadcast: return at(0, position);
      case Op::permute: {
        Dims from = position;
        for (std::size_t axis = 0; axis < position.size(); ++axis) {
          if (node_.axes[axis] != no_axis) from[node_.axes[axis]] = position[axis];
        }
        return at(0, from);
      }
      case Op::slice:
        for (std::size_t axis = 0; axis < position.size(); ++axis) {
          position[axis] = number(2 * axis) + position[axis] * number(2 * axis + 1);
        }
        return at(0, position);
      case Op::window:
        position[node_.axes[0]] += position.back();
        return at(0, std::span(position.begin(), position.size() - 1));
      case Op::slice_update: return updated(position);
      case Op::matmul: return product(position);
      case Op::conv: return convolved(position);
      case Op::concat: return joined(position);
      case Op::take:
      case Op::take_along_axis: return taken(position);
      default: return elementwise(position);
    }
  }

  [[nodiscard]] Number input(const Dims& position) const {
    const Strides strides = graph_.input_strides(id_);
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < position.size(); ++axis)
      offset += position[axis] * strides[axis];
    const auto element_bytes = static_cast<std::int64_t>(size_of(node_.dtype));
    return read_element(node_.dtype, addresses_[id_] + offset * element_bytes);
  }

  [[nodiscard]] Number elementwise(const Dims& position) const {
    if (kind_of(node_.op) != OpKind::elementwise) internal_error("an op cannot be interpreted");
    std::array<Number, 3> operands{};
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const bool as_it_is = node_.axes[i] == unconverted;
      operands[i] = as_it_is ? at(i, position) : at(i, position, node_.operand_dtype);
    }
    return apply_elementwise(node_, std::span(operands).first(operands_.size()));
  }

  [[nodiscard]] Number product(const Dims& position) const {
    Dims left = position;
    Dims right = position;
    std::complex<long double> total = 0;
    std::uint64_t integer = 0;
    for (std::int64_t k = graph_.shape(operands_[0]).back(); k-- > 0;) {
      left[position.size() - 1] = right[position.size() - 2] = k;
      const Number a = at(0, left, node_.dtype);
      const Number b = at(1, right, node_.dtype);
      const std::complex<long double> factor(a.real, a.imag);
      total += is_complex(node_.dtype) ? factor * std::complex<long double>(b.real, b.imag)
                                       : factor.real() * b.real;
      integer += static_cast<std::uint64_t>(a.integer) * static_cast<std::uint64_t>(b.integer);
    }
    return convert({static_cast<double>(total.real()), integer, static_cast<double>(total.imag())},
                   widest(node_.dtype), node_.dtype);
  }

  [[nodiscard]] Number convolved(const Dims& position) const {
    const Shape image = graph_.shape(operands_[0]);
    Shape taps = graph_.shape(operands_[1]);
    taps[0] = taps[1] = 1;
    long double total = 0;
    std::uint64_t integer = 0;
    for (std::size_t term = 0; std::cmp_less(term, element_count(taps)); ++term) {
      Dims tap = position_of(term, taps);
      Dims place = position;
      place[2] = tap[2];
      tap[0] = position[1];
      tap[1] = position[2];
      bool is_inside = true;
      bool is_term = true;
      for (std::size_t axis = first_window_axis; axis < position.size(); ++axis) {
        const Window window = window_of(graph_, id_, axis - first_window_axis);
        place[axis] = window.start + position[axis] * window.step + tap[axis] * window.dilation;
        is_term &= place[axis] % window.divisor == 0;
        place[axis] /= window.divisor;
        (window.dilation < 0 ? is_term : is_inside) &=
            place[axis] >= 0 && place[axis] < image[axis];
      }
      if (!is_term) continue;
      const Number a = is_inside ? at(0, place, node_.dtype) : Number{};
      const Number b = at(1, tap, node_.dtype);
      total += static_cast<long double>(a.real) * b.real;
      integer += static_cast<std::uint64_t>(a.integer) * static_cast<std::uint64_t>(b.integer);
    }
    return convert({static_cast<double>(total), integer}, widest(node_.dtype), node_.dtype);
  }

  [[nodiscard]] Number updated(const Dims& position) const {
    const Shape window = graph_.shape(operands_[1]);
    Dims inner = position;
    for (std::size_t axis = 0; axis < position.size(); ++axis) {
      const std::int64_t distance = position[axis] - number(2 * axis);
      const std::int64_t step = number(2 * axis + 1);
      inner[axis] = distance / step;
      if (distance % step != 0 || inner[axis] < 0 || inner[axis] >= window[axis]) {
        return at(0, position);
      }
    }
    return at(1, inner, node_.dtype);
  }

  [[nodiscard]] Number joined(Dims position) const {
    const std::size_t axis = node_.axes[0];
    std::size_t part = 0;
    for (; position[axis] >= graph_.shape(operands_[part])[axis]; ++part) {
      position[axis] -= graph_.shape(operands_[part])[axis];
    }
    return at(part, position, node_.dtype);
  }

  [[nodiscard]] Number taken(const Dims& position) const {
    const std::size_t axis = node_.axes[0];
    Dims from = position;
    Dims chooser = position;
    if (node_.op == Op::take) {
      const std::size_t rank = graph_.structure[operands_[1]].rank;
      chooser = std::span(position.begin() + axis, rank);
      from = std::span(position.begin(), axis);
      from.push_back(0);
      for (std::size_t i = axis + rank; i < position.size(); ++i) from.push_back(position[i]);
    }
    const std::int64_t extent = graph_.shape(operands_[0])[axis];
    const auto index = static_cast<std::int64_t>(at(1, chooser).integer);
    if (index < -extent || index >= extent) return {};
    from[axis] = index < 0 ? index + extent : index;
    return at(0, from);
  }

  void scatter(Numbers& result) const {
    const Shape shape = graph_.shape(id_);
    const std::size_t axis = node_.axes[0];
    Node add = node_;
    add.op = Op::add;
    for (std::size_t i = 0; i < values_[operands_[1]].size(); ++i) {
      Dims position = position_of(i, graph_.shape(operands_[1]));
      const Number value = at(2, position, node_.dtype);
      const auto index = static_cast<std::int64_t>(at(1, position).integer);
      if (index < -shape[axis] || index >= shape[axis]) continue;
      position[axis] = index < 0 ? index + shape[axis] : index;
      std::int64_t flat = 0;
      for (std::size_t d = 0; d < shape.size(); ++d) flat = flat * shape[d] + position[d];
      Number& element = result[static_cast<std::size_t>(flat)];
      element =
          node_.op == Op::scatter ? value : apply_elementwise(add, std::array{element, value});
    }
  }

  void sort(Numbers& result) const {
    const std::size_t axis = node_.axes[0];
    const Shape shape = graph_.shape(id_);
    const auto step =
        static_cast<std::size_t>(element_count(std::span(shape.begin() + axis + 1, shape.end())));
    for (std::size_t first = 0; first < result.size(); ++first) {
      Dims position = position_of(first, shape);
      if (position[axis] != 0) continue;
      std::vector<std::pair<Number, std::int64_t>> row;
      for (; position[axis] < graph_.shape(operands_[0])[axis]; ++position[axis])
        row.emplace_back(at(0, position), position[axis]);
      const auto precedes = [&](const Number& a, const Number& b) {
        return node_.axes[1] != 0 ? is_less(b, a) : is_less(a, b);
      };
      std::ranges::sort(row, [&](const auto& a, const auto& b) {
        return precedes(a.first, b.first) || (!precedes(b.first, a.first) && a.second < b.second);
      });
      for (std::size_t i = 0; std::cmp_less(i, shape[axis]); ++i)
        result[first + i * step].integer = row[i].second;
    }
  }

  void reduce(Numbers& result) const {
    // Positions that differ only on the reduced axes make one row.
    const Shape shape = graph_.shape(operands_[0]);
    std::map<std::vector<std::int64_t>, std::vector<std::size_t>> rows;
    for (std::size_t i = 0; i < values_[operands_[0]].size(); ++i) {
      Dims position = position_of(i, shape);
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (node_.axes[axis] != 0) position[axis] = 0;
      }
      rows[{position.begin(), position.end()}].push_back(i);
    }
    std::size_t next = 0;
    for (const auto& [key, members] : rows) {
      Numbers row;
      for (const std::size_t i : members)
        row.push_back(at(0, position_of(i, shape), node_.operand_dtype));
      if (kind_of(node_.op) == OpKind::reduction) {
        result[next++] = reduce_row(row);
        continue;
      }
      if (is_scan(node_.op)) {
        const Numbers running = scan(node_.op == Op::cumulative_sum ? Op::add : Op::multiply, row);
        for (std::size_t i = 0; i < row.size(); ++i) result[members[i]] = running[i];
        continue;
      }
      const std::vector<double> scaled = normalize_row(row);
      for (std::size_t i = 0; i < row.size(); ++i) {
        result[members[i]].real = round_to(node_.dtype, scaled[i]);
      }
    }
  }

  /// Each element combined with those before it by an elementwise op, at full precision.
  [[nodiscard]] Numbers scan(Op op, Numbers row) const {
    Node step;
    step.op = op;
    step.dtype = step.operand_dtype = widest(node_.dtype);
    for (std::size_t i = 1; i < row.size(); ++i)
      row[i] = apply_elementwise(step, std::array{row[i - 1], row[i]});
    for (Number& total : row) total = convert(total, step.dtype, node_.dtype);
    return row;
  }

  [[nodiscard]] Number fold(Op op, const Numbers& row) const { return scan(op, row).back(); }

  [[nodiscard]] Number reduce_row(const Numbers& row) const {
    const double mean = mean_of(row, [](double x) { return x; });
    const auto count = static_cast<double>(row.size());
    switch (node_.op) {
      case Op::sum: return fold(Op::add, row);
      case Op::prod: return fold(Op::multiply, row);
      case Op::max:
      case Op::any: return fold(Op::maximum, row);
      case Op::min:
      case Op::all: return fold(Op::minimum, row);
      case Op::mean: {
        Numbers imaginary;
        for (const Number& x : row) imaginary.push_back({x.imag});
        return convert({mean, 0, mean_of(imaginary, std::identity{})}, DType::complex128,
                       node_.dtype);
      }
      case Op::var: {
        const double squares =
            count * mean_of(row, [&](double x) { return (x - mean) * (x - mean); });
        return {.real = round_to(node_.dtype, squares / std::max(count - at(1, {}).real, 0.0))};
      }
      default: {
        const auto worse = [&](const Number& a, const Number& b) {
          if (std::isnan(a.real) || std::isnan(b.real)) return !std::isnan(a.real);
          const std::pair left(a.real, a.integer);
          const std::pair right(b.real, b.integer);
          return node_.op == Op::argmax ? left < right : right < left;
        };
        return {.integer = std::ranges::max_element(row, worse) - row.begin()};
      }
    }
  }

  [[nodiscard]] std::vector<double> normalize_row(const Numbers& row) const {
    std::vector<double> result;
    if (node_.op == Op::softmax || node_.op == Op::log_softmax) {
      const double top = fold(Op::maximum, row).real;
      const double total = static_cast<double>(row.size()) *
                           mean_of(row, [&](double x) { return std::exp(x - top); });
      for (const Number& x : row) {
        result.push_back(node_.op == Op::softmax ? std::exp(x.real - top) / total
                                                 : x.real - top - std::log(total));
      }
      return result;
    }
    const double centre = node_.op == Op::layer_norm ? mean_of(row, [](double x) { return x; }) : 0;
    const double spread = mean_of(row, [&](double x) { return (x - centre) * (x - centre); });
    for (std::size_t i = 0; i < row.size(); ++i) {
      double value = (row[i].real - centre) / std::sqrt(spread + at(1, {}).real);
      if (operands_.size() > 2) value *= at(2, {i}).real;
      if (operands_.size() > 3) value += at(3, {i}).real;
      result.push_back(value);
    }
    return result;
  }

  const Graph& graph_;
  std::span<const std::byte* const> addresses_;
  std::vector<Numbers> values_;
  NodeId id_ = 0;
  Node node_;
  std::span<const NodeId> operands_;
};

}  // namespace

std::vector<Numbers> interpret(const Graph& graph, std::span<const std::byte* const> addresses) {
  return Interpreter(graph, addresses).run();
}

}  // namespace kfuse::ir
