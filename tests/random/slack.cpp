#include "tests/random/slack.hpp"

#include "ir/operation.hpp"
#include "ir/types.hpp"

#include <algorithm>
#include <cmath>

namespace kfuse::test::random {
namespace {

bool is_exact(const Known& known) {
  return std::ranges::all_of(known.slack, [](double slack) { return slack == 0; });
}

/// The slack is moved just as the elements are.
Slack moved(const Engine& oracle, const Op& op, std::vector<Known> operands) {
  for (Known& operand : std::span(operands).first(op.drift == Drift::gather ? 1 : operands.size()))
    operand.contents = {DType::float64, operand.contents.shape, operand.slack};
  Slack slack = interpret(oracle, op, operands).reals;
  if (op.drift == Drift::gather && !is_exact(operands[1])) std::ranges::fill(slack, inf);
  // A number that the op writes is no slack.
  for (Known& operand : std::span(operands).first(op.drift == Drift::gather ? 1 : operands.size()))
    std::ranges::fill(operand.contents.reals, 0);
  if (op.drift == Drift::gather) return slack;
  const Slack numbers = interpret(oracle, op, operands).reals;
  for (std::size_t i = 0; i < slack.size(); ++i) slack[i] = numbers[i] == 0 ? slack[i] : 0;
  return slack;
}

/// Each operand at one end of its range, by a bit of `ends`.
std::vector<Known> corner(std::vector<Known> operands, unsigned ends) {
  for (auto& [contents, slack] : operands) {
    for (std::size_t i = 0; i < contents.reals.size(); ++i) {
      if (slack[i] == 0 || slack[i] == inf) continue;
      const double reach =
          slack[i] + last_place(contents.dtype, std::abs(contents.reals[i]) + slack[i]);
      contents.reals[i] += (ends & 1) != 0 ? reach : -reach;
    }
    ends >>= 1;
  }
  return operands;
}

/// It tries the op at the corners of its operands' ranges.
Slack spread(const Engine& oracle, const Op& op, const std::vector<Known>& operands,
             const Contents& result) {
  Slack slack = exactly(result).slack;
  const bool jumps = op.drift == Drift::jumpy || !ir::is_float(result.dtype);
  for (const auto& [contents, given] : operands) {
    const std::vector<std::size_t> from = sources(contents.shape, result.shape);
    for (std::size_t i = 0; i < slack.size(); ++i) {
      const double range = given[from[i]];
      if (range == 0) continue;
      const bool lost = jumps || range == inf ||
                        (op.drift == Drift::smooth &&
                         range > std::min(std::abs(contents.reals[from[i]]), 1.0) / 32);
      slack[i] = std::max(slack[i], lost ? inf : std::numeric_limits<double>::denorm_min());
    }
  }
  for (unsigned ends = 0; !jumps && ends < 1U << operands.size(); ++ends) {
    const Contents there = interpret(oracle, op, corner(operands, ends));
    for (std::size_t i = 0; i < slack.size(); ++i) {
      if (slack[i] == 0) continue;
      const double size = std::max(std::abs(result.reals[i]), op.tolerance.floor);
      const double change = std::abs(there.reals[i] - result.reals[i]) +
                            op.tolerance.ulps * last_place(result.dtype, std::min(size, 1e308));
      slack[i] = std::isnan(change) ? inf : std::max(slack[i], 2 * change);
    }
  }
  return slack;
}

/// The textbook bound, from products of the operands' magnitudes.
Slack of_product(const Engine& oracle, const Op& op, const std::vector<Known>& operands,
                 const Contents& result) {
  Slack slack = exactly(result).slack;
  const bool are_exact = std::ranges::all_of(operands, is_exact);
  if (!ir::is_float(result.dtype)) return are_exact ? slack : Slack(slack.size(), inf);
  bool is_on_a_grid = true;  // Sixteenths, whose products add up exactly while the sums are small.
  const auto magnitudes = [&](bool with_slack) {
    std::vector<Known> sizes = operands;
    for (auto& [contents, given] : sizes) {
      if (!ir::is_float(contents.dtype))
        contents.reals.assign(contents.integers.begin(), contents.integers.end());
      contents.integers.clear();
      contents.dtype = DType::float64;
      for (std::size_t i = 0; i < given.size(); ++i) {
        const double size = std::isfinite(contents.reals[i]) ? std::abs(contents.reals[i]) : 1;
        is_on_a_grid = is_on_a_grid && 16 * size == std::trunc(16 * size);
        contents.reals[i] = size + (with_slack ? given[i] : 0);
      }
    }
    return interpret(oracle, op, sizes).reals;
  };
  const std::vector<double> near = magnitudes(false);
  const std::vector<double> far = magnitudes(true);
  const bool is_double = result.dtype == DType::float64;
  const double depth =
      op.parameter > 0 ? op.parameter : static_cast<double>(operands[0].contents.shape.back());
  for (std::size_t i = 0; i < slack.size(); ++i) {
    const double rounding =
        (depth + 2) * (is_double ? 0x1p-52 * far[i] + 0x1p-1021 : 0x1p-23 * far[i] + 0x1p-125);
    if (!(far[i] < largest(result.dtype) / 2)) {
      slack[i] = inf;
    } else if (!std::isfinite(result.reals[i])) {
      slack[i] = are_exact ? 0 : inf;
    } else if (!are_exact || !is_on_a_grid || far[i] >= 0x1p15) {
      slack[i] = far[i] - near[i] + rounding;
    }
  }
  return slack;
}

}  // namespace

std::vector<std::size_t> sources(const Shape& from, const Shape& to) {
  std::vector<std::size_t> flat = {0};
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    const auto extent = static_cast<std::size_t>(
        axis + from.size() < to.size() ? 1 : from[axis + from.size() - to.size()]);
    std::vector<std::size_t> next;
    for (const std::size_t outer : flat) {
      for (std::size_t i = 0; std::cmp_less(i, to[axis]); ++i)
        next.push_back(outer * extent + (extent == 1 ? 0 : i));
    }
    flat = std::move(next);
  }
  return flat;
}

double largest(DType dtype) {
  if (dtype == DType::float64) return std::numeric_limits<double>::max();
  return dtype == DType::float16 ? 65504 : 3.38e38;
}

Contents interpret(const Engine& oracle, const Op& op, const std::vector<Known>& operands) {
  Inputs inputs(oracle, true);
  Tensors tensors;
  for (const Known& operand : operands) tensors.push_back(inputs.exactly(operand.contents));
  return test::interpret({op.apply(oracle, std::move(tensors))})[0];
}

Slack slack_of(const Engine& oracle, const Op& op, const std::vector<Known>& operands,
               const Contents& result) {
  const bool reduces = op.drift >= Drift::product;
  if (ir::element_count(result.shape) == 0 || (!reduces && std::ranges::all_of(operands, is_exact)))
    return exactly(result).slack;
  Slack slack = op.drift == Drift::opaque    ? Slack(exactly(result).slack.size(), inf)
                : op.drift == Drift::product ? of_product(oracle, op, operands, result)
                : reduces                    ? slack_of_rows(op, operands, result)
                : op.drift <= Drift::gather  ? moved(oracle, op, operands)
                                             : spread(oracle, op, operands, result);
  for (std::size_t i = 0; i < slack.size(); ++i) {
    if (slack[i] == 0) continue;
    const double reach = ir::is_float(result.dtype) ? std::abs(result.reals[i]) + slack[i] : inf;
    slack[i] = reach < largest(result.dtype) ? slack[i] + last_place(result.dtype, reach) : inf;
  }
  return slack;
}

testing::AssertionResult within(Contents actual, const Known& expected, Tolerance tolerance) {
  const auto& [wanted, slack] = expected;
  const bool comparable = actual.dtype == wanted.dtype && actual.shape == wanted.shape;
  for (std::size_t i = 0; comparable && i < slack.size(); ++i) {
    if (slack[i] == 0) continue;
    if (!ir::is_float(wanted.dtype)) {
      actual.integers[i] = wanted.integers[i];
    } else if (slack[i] == inf || std::abs(actual.reals[i] - wanted.reals[i]) <= slack[i]) {
      actual.reals[i] = wanted.reals[i];
    }
  }
  return agree(actual, wanted, tolerance);
}

}  // namespace kfuse::test::random
