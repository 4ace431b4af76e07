// The textbook error bounds of each reduction, for two runs that may sum in different orders.

#include "ir/operation.hpp"
#include "ir/types.hpp"
#include "tests/random/slack.hpp"

#include <algorithm>
#include <cmath>

namespace kfuse::test::random {
namespace {

/// What the bounds need to know of one row.
struct Row {
  std::vector<std::size_t> members;
  double count = 0;
  double worst_slack = 0;
  double total_slack = 0;
  bool is_finite = true;
  bool is_on_a_grid = true;  ///< Sixteenths, which add up exactly while the sums are small.
  // Of the finite elements.
  double magnitudes = 0;
  double logarithms = 0;
  double mean = 0;
  double top = -inf;
};

std::vector<Row> rows_of(const Known& x, const Dims& axes) {
  Shape kept = x.contents.shape;
  for (const std::int64_t axis : axes) kept[axis] = 1;
  std::vector<Row> rows(static_cast<std::size_t>(ir::element_count(kept)));
  const std::vector<std::size_t> owners = sources(kept, x.contents.shape);
  for (std::size_t i = 0; i < owners.size(); ++i) {
    Row& row = rows[owners[i]];
    row.members.push_back(i);
    ++row.count;
    row.worst_slack = std::max(row.worst_slack, x.slack[i]);
    row.total_slack += x.slack[i];
    const double value = x.contents.reals.empty() ? 0 : x.contents.reals[i];
    row.is_finite = row.is_finite && std::isfinite(value);
    if (!std::isfinite(value)) continue;
    row.is_on_a_grid = row.is_on_a_grid && 16 * value == std::trunc(16 * value);
    row.magnitudes += std::abs(value);
    row.logarithms += value == 0 ? 0 : std::abs(std::log(std::abs(value)));
    row.mean += (value - row.mean) / row.count;
    row.top = std::max(row.top, value);
  }
  return rows;
}

class Bounds {
 public:
  Bounds(const Op& op, const std::vector<Known>& operands, const Contents& result, const Row& row)
      : op_(op), operands_(operands), x_(operands[0].contents), result_(result), row_(row) {
    const bool is_double = x_.dtype == DType::float64;
    epsilon_ = is_double ? 0x1p-52 : 0x1p-23;
    tiny_ = is_double ? 0x1p-1021 : 0x1p-125;
    most_ = largest(ir::compute_type(x_.dtype));
    relative_ = epsilon_ * (is_double ? row.count + 8 : std::min(row.count + 8, 256.0));
    if (op.drift < Drift::var || op.drift >= Drift::running_sum || !row.is_finite) return;
    centre_ = op.drift == Drift::rms_norm ? 0 : row.mean;
    shift_ = 2 * row.worst_slack +
             (op.drift == Drift::rms_norm ? 0 : relative_ * row.magnitudes / row.count);
    for (const std::size_t i : row.members) squares_ += std::pow(x_.reals[i] - centre_, 2);
  }

  /// For the result's element `i`.
  [[nodiscard]] double at(std::size_t i) const {
    if (row_.worst_slack == inf || op_.drift == Drift::choice || !ir::is_float(x_.dtype))
      return row_.worst_slack > 0 ? inf : 0;
    const double size = std::abs(result_.reals[i]);
    switch (op_.drift) {
      case Drift::sum: return of_sum();
      case Drift::mean: return of_sum() / std::max(row_.count, 1.0) + (of_sum() > 0 ? tiny_ : 0);
      case Drift::prod:
        if (row_.worst_slack > 0 || row_.logarithms > std::log(most_) / 1.1) return inf;
        return row_.is_finite ? size * epsilon_ * (row_.count + 8) : 0;
      // Of two zeros, either may come out.
      case Drift::extreme: return row_.worst_slack + (size == 0 ? tiny_ : 0);
      case Drift::var: return of_variance(size);
      case Drift::softmax:
      case Drift::log_softmax: return of_softmax(i, size);
      case Drift::running_sum:
      case Drift::running_prod: return of_scan(size);
      default: return of_norm(i, size);
    }
  }

 private:
  [[nodiscard]] double of_sum() const {
    if (row_.magnitudes + row_.total_slack > largest(x_.dtype) / 2) return inf;
    if (!row_.is_finite) return 0;
    if (row_.is_on_a_grid && row_.magnitudes < 0x1p19 && row_.total_slack == 0)
      return row_.magnitudes == 0 ? tiny_ : 0;
    return row_.total_slack + relative_ * row_.magnitudes + tiny_;
  }

  /// By the bounds of the whole row.
  [[nodiscard]] double of_scan(double size) const {
    if (op_.drift == Drift::running_prod) {
      if (row_.worst_slack > 0 || row_.logarithms > std::log(most_) / 1.1) return inf;
      return std::isfinite(size) ? size * epsilon_ * (row_.count + 8) : 0;
    }
    if (row_.magnitudes + row_.total_slack > largest(x_.dtype) / 2) return inf;
    return std::isfinite(size) ? row_.total_slack + relative_ * row_.magnitudes + tiny_ : 0;
  }

  [[nodiscard]] bool squares_may_overflow() const {
    return !(row_.magnitudes + row_.total_slack < std::sqrt(most_) / 4);
  }

  [[nodiscard]] double of_variance(double size) const {
    if (squares_may_overflow() || row_.count <= op_.parameter) return inf;
    if (!row_.is_finite) return 0;
    const double change =
        2 * shift_ * std::sqrt(row_.count * squares_) + row_.count * shift_ * shift_;
    return (2 * change + row_.count * tiny_) / (row_.count - op_.parameter) + relative_ * size;
  }

  [[nodiscard]] double of_softmax(std::size_t i, double size) const {
    if (std::isnan(size) || x_.reals[i] == -inf) return 0;
    const double shifted = row_.top - x_.reals[i];
    const double change = 2 * row_.worst_slack + relative_ + epsilon_ * (16 + 2 * shifted);
    if (op_.drift == Drift::log_softmax) return change + 2 * epsilon_ * size;
    if (shifted > 800 + 2 * row_.worst_slack) return tiny_;
    return (size + last_place(x_.dtype, size) + tiny_) * std::expm1(change) + tiny_;
  }

  [[nodiscard]] double of_norm(std::size_t i, double size) const {
    const double deviation = std::sqrt(squares_ / row_.count + op_.parameter);
    if (squares_may_overflow() || !row_.is_finite || !(shift_ < deviation / 8)) return inf;
    const double unit = std::abs(x_.reals[i] - centre_) / deviation;
    double slack = 2 * shift_ / deviation * (1 + unit) + relative_ * unit + tiny_ / deviation;
    const std::size_t column = i % row_.members.size();
    for (std::size_t k = 1; k < operands_.size(); ++k) {
      const double parameter = std::abs(operands_[k].contents.reals[column]);
      if (operands_[k].slack[column] > 0 || !(parameter < 1e18)) return inf;
      slack = k == 1 ? slack * parameter + tiny_ * (1 + unit) : slack + epsilon_ * parameter;
    }
    return slack + 2 * epsilon_ * size;
  }

  const Op& op_;
  const std::vector<Known>& operands_;
  const Contents& x_;
  const Contents& result_;
  const Row& row_;
  double epsilon_;
  double tiny_;      // More than underflow can lose.
  double most_;      // That the sums can hold.
  double relative_;  // The error of two sums of the row, over its magnitudes.
  double centre_ = 0;
  double shift_ = 0;  // How far a centred element can move.
  double squares_ = 0;
};

}  // namespace

Slack slack_of_rows(const Op& op, const std::vector<Known>& operands, const Contents& result) {
  Slack slack = exactly(result).slack;
  const std::vector<Row> rows = rows_of(operands[0], op.axes);
  for (std::size_t r = 0; r < rows.size(); ++r) {
    const Bounds bounds(op, operands, result, rows[r]);
    for (const std::size_t i : op.drift >= Drift::softmax ? rows[r].members : std::vector{r})
      slack[i] = bounds.at(i);
  }
  return slack;
}

}  // namespace kfuse::test::random
