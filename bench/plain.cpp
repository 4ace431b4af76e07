#include "bench/plain.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

namespace kfuse::bench {
namespace {

using Index = std::int64_t;

Plain zip(const Plain& a, const Plain& b, auto function) {
  return {std::max(a.rows, b.rows), std::max(a.columns, b.columns),
          [=](Index i, Index j) { return function(a(i, j), b(i, j)); }};
}

Plain map(const Plain& x, double (*function)(double)) {
  return {x.rows, x.columns, [=](Index i, Index j) { return function(x(i, j)); }};
}

Plain fold_rows(const Plain& x, auto function) {
  return {x.rows, 1, [=, known = std::map<Index, double>()](Index i, Index) mutable {
            const auto [place, is_new] = known.try_emplace(i);
            for (Index j = 0; is_new && j < x.columns; ++j)
              place->second = j == 0 ? x(i, j) : function(place->second, x(i, j));
            return place->second;
          }};
}

}  // namespace

Plain::Plain(double number) : Plain(1, 1, [=](Index, Index) { return number; }) {}

Plain::Plain(Index row_count, Index column_count, Element element)
    : rows(row_count),
      columns(column_count),
      element_(std::make_shared<const Element>(std::move(element))) {}

double Plain::operator()(Index row, Index column) const {
  return (*element_)(rows == 1 ? 0 : row, columns == 1 ? 0 : column);
}

Plain operator+(const Plain& a, const Plain& b) { return zip(a, b, std::plus{}); }
Plain operator-(const Plain& a, const Plain& b) { return zip(a, b, std::minus{}); }
Plain operator*(const Plain& a, const Plain& b) { return zip(a, b, std::multiplies{}); }
Plain operator/(const Plain& a, const Plain& b) { return zip(a, b, std::divides{}); }
Plain operator-(const Plain& x) { return 0 - x; }

Plain exp(const Plain& x) { return map(x, std::exp); }
Plain log(const Plain& x) { return map(x, std::log); }
Plain erf(const Plain& x) { return map(x, std::erf); }
Plain sqrt(const Plain& x) { return map(x, std::sqrt); }
Plain rsqrt(const Plain& x) { return 1 / sqrt(x); }
Plain relu(const Plain& x) { return zip(x, 0, std::ranges::max); }
Plain silu(const Plain& x) { return x / (1 + exp(-x)); }

Plain gelu_tanh(const Plain& x) {
  return 0.5 * x *
         (1 + map(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x), std::tanh));
}

Plain sum(const Plain& x, int axis) {
  return axis == 0 ? transpose(row_sum(transpose(x))) : row_sum(x);
}

Plain sum(const Plain& x) { return sum(row_sum(x), 0); }
Plain row_sum(const Plain& x) { return fold_rows(x, std::plus{}); }
Plain row_mean(const Plain& x) { return row_sum(x) / static_cast<double>(x.columns); }
Plain row_max(const Plain& x) { return fold_rows(x, std::ranges::max); }

Plain softmax(const Plain& x, int axis) {
  if (axis == 0) return transpose(softmax(transpose(x), -1));
  const Plain e = exp(x - row_max(x));
  return e / row_sum(e);
}

Plain layer_norm(const Plain& x, const Plain& weight, const Plain& bias) {
  const Plain centred = x - row_mean(x);
  return centred / sqrt(row_mean(centred * centred) + 1e-5) * weight + bias;
}

Plain transpose(const Plain& x) {
  return {x.columns, x.rows, [=](Index i, Index j) { return x(j, i); }};
}

Plain columns(const Plain& x, Index start, Index stop) {
  return {x.rows, stop - start, [=](Index i, Index j) { return x(i, start + j); }};
}

Plain join_rows(const Plain& left, const Plain& right) {
  return {left.rows, left.columns + right.columns, [=](Index i, Index j) {
            return j < left.columns ? left(i, j) : right(i, j - left.columns);
          }};
}

}  // namespace kfuse::bench
