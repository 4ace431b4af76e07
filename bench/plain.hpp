#pragma once

// The workloads' ops in plain float64, with nothing of kfuse's, to judge its results by. An element
// is worked out when it is asked for, so a sample of a large result costs little.

#include <cstdint>
#include <functional>
#include <memory>

namespace kfuse::bench {

/// A matrix. An extent of 1 broadcasts.
struct Plain {
  using Element = std::function<double(std::int64_t row, std::int64_t column)>;

  Plain(double number);  // NOLINT(google-explicit-constructor)
  Plain(std::int64_t row_count, std::int64_t column_count, Element element);

  double operator()(std::int64_t row, std::int64_t column) const;

  std::int64_t rows;
  std::int64_t columns;

 private:
  std::shared_ptr<const Element> element_;
};

Plain operator+(const Plain& a, const Plain& b);
Plain operator-(const Plain& a, const Plain& b);
Plain operator*(const Plain& a, const Plain& b);
Plain operator/(const Plain& a, const Plain& b);
Plain operator-(const Plain& x);

Plain exp(const Plain& x);
Plain log(const Plain& x);
Plain erf(const Plain& x);
Plain sqrt(const Plain& x);
Plain rsqrt(const Plain& x);
Plain relu(const Plain& x);
Plain silu(const Plain& x);
Plain gelu_tanh(const Plain& x);

Plain sum(const Plain& x, int axis);
Plain sum(const Plain& x);
Plain row_sum(const Plain& x);
Plain row_mean(const Plain& x);
Plain row_max(const Plain& x);
Plain softmax(const Plain& x, int axis);
Plain layer_norm(const Plain& x, const Plain& weight, const Plain& bias);

Plain transpose(const Plain& x);
Plain columns(const Plain& x, std::int64_t start, std::int64_t stop);
Plain join_rows(const Plain& left, const Plain& right);

}  // namespace kfuse::bench
