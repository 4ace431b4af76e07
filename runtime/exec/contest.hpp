#pragma once

// Finds the quickest schedule of one kernel, by turning one knob at a time for as long as that
// helps. The candidates read the real inputs and write to memory of their own, so that timing them
// changes nothing.

#include "jit/backend.hpp"
#include "runtime/exec/tunings.hpp"

namespace kfuse::runtime {

class Contest {
 public:
  /// Gives one that is ready to run.
  using MakeLaunch = std::function<std::unique_ptr<jit::Launch>(ir::Arguments&)>;

  /// Whether the places that it writes follow from its arguments, and running it has no other
  /// effect.
  static bool can_take(const ir::Kernel& kernel, const ir::Arguments& arguments,
                       const jit::Queue& queue);

  Contest(jit::Queue& queue, const ir::Kernel& kernel, ir::Arguments arguments,
          MakeLaunch make_launch, bool (*is_interrupted)());

  /// Counts its candidates in `tally`.
  Winner run(TunedKernel& tally);

 private:
  struct Candidate {
    ir::Arguments arguments;
    std::unique_ptr<jit::Launch> launch;
  };
  /// The times are medians, over rounds in which the two take turns.
  struct Race {
    double holder_seconds;
    double challenger_seconds;
    bool is_won;  ///< By the challenger, and at its best as well as usually.
  };
  struct Output {
    DType dtype;
    std::shared_ptr<jit::Buffer> buffer;
    std::vector<std::byte> expected = {};
  };

  [[nodiscard]] std::unique_ptr<Candidate> make(ir::Tuning::Steps steps) const;
  /// Gives the seconds for each run.
  double time(const Candidate& candidate, std::int64_t runs) const;
  [[nodiscard]] Race race(const Candidate& holder, const Candidate& challenger,
                          std::size_t rounds) const;
  [[nodiscard]] std::vector<std::vector<std::byte>> results_of(const Candidate& candidate) const;
  [[nodiscard]] bool agrees(const Candidate& candidate) const;

  jit::Queue& queue_;
  const ir::Kernel& kernel_;
  ir::Arguments arguments_;
  MakeLaunch make_launch_;
  bool (*is_interrupted_)();
  std::vector<Output> outputs_;
  std::int64_t runs_ = 1;  // In one timing.
};

}  // namespace kfuse::runtime
