#include "runtime/exec/contest.hpp"

#include "ir/fail.hpp"
#include "ir/floats.hpp"
#include "ir/types.hpp"
#include "jit/blocks.hpp"

#include <chrono>

namespace kfuse::runtime {
namespace {

constexpr double timing_seconds = 5e-4;
constexpr std::int64_t most_runs = 500;
constexpr std::size_t heat_rounds = 7;
constexpr std::size_t final_rounds = 25;
constexpr double worthwhile =
    0.95;  // Of the time before. Any smaller gain is as likely to be noise.
constexpr std::int64_t page_bytes = 4096;
constexpr std::int64_t most_sparseness = 4;  // A candidate's memory has the real result's gaps.

/// In bytes, from a store's first element.
struct Reach {
  std::int64_t before;
  std::int64_t after;
  std::int64_t written;
};

Reach reach_of(const ir::Instruction& store, const ir::Arguments& arguments) {
  const auto element = static_cast<std::int64_t>(size_of(store.dtype));
  Reach reach{0, element, element};
  for (std::size_t d = 0; d < arguments.domain.size(); ++d) {
    const std::int64_t stride = arguments.maps[store.slot].strides[d];
    (stride < 0 ? reach.before : reach.after) +=
        std::abs(stride) * (arguments.domain[d].extent - 1);
    reach.written *= stride != 0 ? arguments.domain[d].extent : 1;
  }
  return reach;
}

/// Another order of summation may move a result by a few roundings of the largest.
bool are_close(DType dtype, std::span<const std::byte> found, std::span<const std::byte> expected) {
  const double share = ir::is_half(dtype) ? 0x1p-6 : dtype == DType::float32 ? 0x1p-14 : 0x1p-40;
  double largest = 0;
  double error = 0;
  for (std::size_t at = 0; at < found.size(); at += size_of(dtype)) {
    const double x = ir::float_at(dtype, &found[at]);
    const double y = ir::float_at(dtype, &expected[at]);
    if (std::isfinite(x) && std::isfinite(y)) {
      largest = std::max(largest, std::abs(y));
      error = std::max(error, std::abs(x - y));
    } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
      return false;
    }
  }
  return error <= share * largest;
}

}  // namespace

bool Contest::can_take(const ir::Kernel& kernel, const ir::Arguments& arguments,
                       const jit::Queue& queue) {
  const auto is_sparse = [&](const ir::Instruction& each) {
    if (!each.writes()) return false;
    const Reach reach = reach_of(each, arguments);
    return reach.before + reach.after > most_sparseness * reach.written + (1 << 20);
  };
  if (std::ranges::any_of(kernel.body, is_sparse)) return false;
  // These run as parts of something larger, so their own times would mislead.
  if (kernel.is_pipelined || (kernel.has_twins && queue.is_asynchronous())) return false;
  return !kernel.has_scatter && !kernel.has_sort && !(kernel.has_checks && queue.is_asynchronous());
}

Contest::Contest(jit::Queue& queue, const ir::Kernel& kernel, ir::Arguments arguments,
                 MakeLaunch make_launch, bool (*is_interrupted)())
    : queue_(queue),
      kernel_(kernel),
      arguments_(std::move(arguments)),
      make_launch_(std::move(make_launch)),
      is_interrupted_(is_interrupted) {
  for (const ir::Instruction& instruction : kernel.body) {
    if (!instruction.writes()) continue;
    ir::IndexMap& map = arguments_.maps[instruction.slot];
    const auto [before, after, written] = reach_of(instruction, arguments_);
    const Output& output = outputs_.emplace_back(Output{
        instruction.dtype,
        queue.allocate(static_cast<std::size_t>(jit::round_up(before + after, 8) + page_bytes))});
    // It lies in its page as the real one does, which decides its alignment and its cache sets.
    const std::int64_t first = reinterpret_cast<std::intptr_t>(output.buffer->data) + before;
    map.base = first + ((map.base - first) & (page_bytes - 1));
  }
}

std::unique_ptr<Contest::Candidate> Contest::make(ir::Tuning::Steps steps) const {
  auto made = std::make_unique<Candidate>(Candidate{arguments_});
  made->arguments.tuning.steps = steps;
  made->launch = make_launch_(made->arguments);
  return made;
}

double Contest::time(const Candidate& candidate, std::int64_t runs) const {
  if (is_interrupted_ != nullptr && is_interrupted_()) throw jit::Interrupted();
  ir::IndexFault met_again;  // By the real run.
  queue_.drain();
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < runs; ++i) candidate.launch->run(met_again);
  queue_.drain();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
         static_cast<double>(runs);
}

Contest::Race Contest::race(const Candidate& holder, const Candidate& challenger,
                            std::size_t rounds) const {
  std::vector<double> old_times;
  std::vector<double> new_times;
  while (old_times.size() < rounds) {
    old_times.push_back(time(holder, runs_));
    new_times.push_back(time(challenger, runs_));
    // One that is far behind is not worth more rounds.
    if (old_times.size() > 1 && std::ranges::min(new_times) > std::ranges::max(old_times)) break;
  }
  std::ranges::sort(old_times);
  std::ranges::sort(new_times);
  const std::size_t middle = old_times.size() / 2;
  const auto wins_at = [&](std::size_t place) {
    return new_times[place] < worthwhile * old_times[place];
  };
  return {old_times[middle], new_times[middle], wins_at(0) && wins_at(middle)};
}

std::vector<std::vector<std::byte>> Contest::results_of(const Candidate& candidate) const {
  std::vector<std::vector<std::byte>> all;
  all.reserve(outputs_.size());
  for (const Output& output : outputs_)
    queue_.copy_in(output.buffer->data, all.emplace_back(output.buffer->bytes).data(),
                   output.buffer->bytes);
  time(candidate, 1);
  for (std::size_t i = 0; i < all.size(); ++i)
    queue_.copy_out(all[i].data(), outputs_[i].buffer->data, all[i].size());
  return all;
}

bool Contest::agrees(const Candidate& candidate) const {
  return std::ranges::equal(
      results_of(candidate), outputs_, [&](const auto& found, const Output& output) {
        return found == output.expected || (kernel_.has_reduction && ir::is_float(output.dtype) &&
                                            are_close(output.dtype, found, output.expected));
      });
}

Winner Contest::run(TunedKernel& tally) {
  const std::shared_ptr<Candidate> usual = make({});
  for (std::size_t i = 0; std::vector<std::byte> & bytes : results_of(*usual))
    outputs_[i++].expected = std::move(bytes);
  runs_ = std::llround(std::clamp<double>(timing_seconds / time(*usual, 2), 1, most_runs));
  std::shared_ptr<Candidate> best = usual;
  const auto turn = [&](std::size_t knob, int direction) {
    ir::Tuning::Steps steps = best->arguments.tuning.steps;
    if (!best->arguments.tuning.can_turn(knob, direction) ||
        std::abs(steps[knob]) == ir::Tuning::most_steps)
      return false;
    steps[knob] = static_cast<std::int8_t>(steps[knob] + direction);
    ++tally.candidates;
    std::shared_ptr<Candidate> next;
    try {
      next = make(steps);
    } catch (const Error& error) {
      // It needs a library or memory that the usual one does not.
      if (error.code() != ErrorCode::device_unavailable && error.code() != ErrorCode::out_of_memory)
        throw;
      return ++tally.rejected, false;
    }
    if (!race(*best, *next, heat_rounds).is_won) return false;
    if (!agrees(*next)) return ++tally.rejected, false;
    best = next;
    return true;
  };
  for (std::size_t knob = 0; knob < ir::knob_names.size(); ++knob) {
    for (const int direction : {1, -1}) {
      if (best->arguments.tuning.steps[knob] != 0) break;
      while (turn(knob, direction)) {
      }
    }
  }
  // A gain that was luck does not come again.
  const auto [before, after, is_won] = race(*usual, *best, best == usual ? 2 : final_rounds);
  const std::int64_t nanoseconds = std::llround(before * 1e9);
  if (best == usual || !is_won) return {nanoseconds, nanoseconds};
  return {nanoseconds, std::llround(after * 1e9), best->arguments.tuning.steps};
}

}  // namespace kfuse::runtime
