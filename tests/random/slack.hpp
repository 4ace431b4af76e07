#pragma once

// How far a fused result may lie from the unfused one. For most elements it is not at all, by the
// first rule for results. But a float sum may be taken in another order, and what follows it then
// differs too, so a bound on that difference is carried along with each element.

#include "tests/random/program.hpp"

namespace kfuse::test::random {

/// One for each element: 0 for the same bits, and infinity where nothing can be said.
using Slack = std::vector<double>;

struct Known {
  Contents contents;
  Slack slack;
};

inline Known exactly(Contents contents) {
  Slack none(contents.reals.size() + contents.integers.size());
  return {std::move(contents), std::move(none)};
}

/// What the interpreter makes of an op. `oracle` never runs a kernel.
Contents interpret(const Engine& oracle, const Op& op, const std::vector<Known>& operands);

Slack slack_of(const Engine& oracle, const Op& op, const std::vector<Known>& operands,
               const Contents& result);
/// The part of that for reductions and normalizers, before the result's own rounding.
Slack slack_of_rows(const Op& op, const std::vector<Known>& operands, const Contents& result);

/// For each element of `to`, which element of `from` is broadcast there.
std::vector<std::size_t> sources(const Shape& from, const Shape& to);
double largest(DType dtype);

testing::AssertionResult within(Contents actual, const Known& expected, Tolerance tolerance = {});

}  // namespace kfuse::test::random
