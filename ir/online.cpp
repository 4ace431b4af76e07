#include "ir/online.hpp"

#include <algorithm>
#include <optional>

namespace kfuse::ir {
namespace {

/// What is squared, or no value.
ValueId base_of_square(const Instruction& term) {
  const bool squares =
      term.op == Op::square ||
      ((term.op == Op::multiply || term.op == Op::product_term) && term.args[0] == term.args[1]);
  return squares ? term.args[0] : no_value;
}

/// The centre must come from x itself. Then an infinity in x makes both ways give NaN, and no
/// exponential can overflow.
std::optional<OnlineSum> match_online(const Kernel& kernel, const Sweeps& sweeps, const Sweep& host,
                                      ValueId id) {
  const Instruction& sum = kernel[id];
  if (sum.op != Op::sum || (sum.dtype != DType::float32 && sum.dtype != DType::float64))
    return std::nullopt;
  const Instruction& term = kernel[sum.args[0]];
  const bool exponential = term.op == Op::exp || term.op == Op::exp_nonpositive;
  const ValueId inner = exponential ? term.args[0] : base_of_square(term);
  // A step that rounds to 16 bits has to round what the user's arithmetic gives it.
  if (inner == no_value || term.dtype != sum.dtype || kernel[inner].dtype != sum.dtype ||
      kernel[inner].op != Op::subtract)
    return std::nullopt;
  const ValueId x = kernel[inner].args[0];
  const ValueId centre = kernel[inner].args[1];
  const auto reduces_x = [&](ValueId value, Op how) {
    return kernel[value].op == how && kernel[value].args[0] == x &&
           std::ranges::count(host.reductions, value) > 0;
  };
  const bool scales = kernel[centre].op == Op::divide || kernel[centre].op == Op::multiply;
  const bool from_x = exponential ? reduces_x(centre, Op::max)
                                  : scales && reduces_x(kernel[centre].args[0], Op::sum);
  if (!from_x || !sweeps.per_row.has(centre)) return std::nullopt;
  return OnlineSum{exponential ? OnlineSum::Of::exponentials : OnlineSum::Of::squares, id, x,
                   centre};
}

}  // namespace

std::vector<OnlineSweep> fold_online(const Kernel& kernel, const Sweeps& sweeps) {
  std::vector<OnlineSweep> folded;
  for (const Sweep& pass : sweeps.passes) {
    std::vector<OnlineSum> sums;
    if (!folded.empty() && folded.back().sums.empty() && pass.effects.empty()) {
      for (const ValueId id : pass.reductions) {
        if (const auto sum = match_online(kernel, sweeps, folded.back(), id)) sums.push_back(*sum);
      }
    }
    if (!sums.empty() && sums.size() == pass.reductions.size()) {
      folded.back().sums = std::move(sums);
    } else {
      folded.push_back({pass, {}});
    }
  }
  return folded;
}

}  // namespace kfuse::ir
