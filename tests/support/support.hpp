#pragma once

#include "tests/support/gpu.hpp"

#include <kfuse/kfuse.hpp>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <functional>
#include <limits>
#include <random>
#include <string>
#include <vector>

namespace kfuse::test {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Tensors = std::vector<Tensor>;

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();
/// But for the complex ones, which a test takes apart.
inline constexpr std::array all_dtypes = {
    DType::bool_,    DType::uint8,   DType::int32,   DType::int64, DType::float16,
    DType::bfloat16, DType::float32, DType::float64, DType::int8,  DType::int16,
    DType::uint16,   DType::uint32,  DType::uint64};

/// Whether KFUSE_TEST_EXHAUSTIVE is set. If not, the slow sweeps take a sample of their cases.
bool is_exhaustive();

/// The kinds of code that this machine can run.
enum class Machine : std::uint8_t {
  host,
  baseline,  ///< The architecture's oldest instruction set, and a cache so small that all is cut
             ///< up.
  wide,      ///< Sixteen lanes, as with AVX-512.
  cuda,      ///< See gpu.hpp.
};

std::string name_of(Machine machine);
inline const auto all_machines =
    testing::Values(Machine::host, Machine::baseline, Machine::wide, Machine::cuda);

/// If there is no GPU, an engine for one is on the CPU, and its test must call `need_gpu`.
Engine make_engine(Machine machine, const FusionConfig& config = {}, EngineOptions options = {});

/// Memory with an unmapped page against one end, since generated code is not instrumented. On a
/// GPU it is an allocation of its own, whose ends the stand-in or compute-sanitizer watches.
Tensor guarded(const Engine& engine, const Shape& shape, DType dtype, bool guard_the_end);
/// The same for an engine's results and scratch space, whose ends take turns. What alignment leaves
/// between an end and its page is checked when the memory is freed.
Allocator guarding_allocator();

/// A tensor's elements: in `reals` for a float dtype, else in `integers`.
struct Contents {
  DType dtype;
  Shape shape;
  std::vector<double> reals;
  std::vector<std::int64_t> integers;
};

/// Makes a program's inputs: the same ones whichever engine it is given.
class Inputs {
 public:
  /// With `for_oracle` the tensors are lazy, so that the interpreter sees the views of them too.
  explicit Inputs(const Engine& in, bool for_oracle = false) : engine(in), lazy_(for_oracle) {}

  /// Converted to the dtype as `astype` would.
  Tensor values(const std::vector<double>& numbers, const Shape& shape, DType dtype);
  Tensor values(const std::vector<double>& numbers, DType dtype = DType::float32) {
    return values(numbers, {numbers.size()}, dtype);
  }
  Tensor exactly(const Contents& contents);
  /// Normal floats, or small integers.
  Tensor random(const Shape& shape, DType dtype = DType::float32);
  [[nodiscard]] bool is_lazy() const { return lazy_; }

  Engine engine;

 private:
  bool lazy_;
  bool guard_the_end_ = false;
  std::mt19937 generator_{7};
};

Contents read(const Tensor& tensor);
/// What the reference interpreter makes of lazy tensors. They stay lazy.
std::vector<Contents> interpret(const Tensors& tensors);
/// Any tensor's elements as doubles.
std::vector<double> numbers(const Tensor& tensor);

/// An error may be `ulps` units in the last place of the expected value, or of `floor` if that is
/// larger. With no `ulps`, the sign of zero must match too.
struct Tolerance {
  double ulps = 0;
  double floor = 0;
};

/// The gap between a dtype's numbers at a value.
double last_place(DType dtype, double value);

testing::AssertionResult agree(const Contents& actual, const Contents& expected,
                               Tolerance tolerance = {});

using Program = std::function<Tensors(Inputs&)>;

/// Checks programs fused and unfused against the interpreter.
class Checked : FaultWatch {
 public:
  explicit Checked(Machine machine = Machine::host);

  /// Returns the fused run's counters. If no op reduces, `bit_for_bit` also compares the two runs.
  FusionStatsSnapshot check(const Program& program, Tolerance tolerance = {},
                            bool bit_for_bit = false);
  std::string explain(const Program& program);

  Engine engine;
  Engine unfused;
  Inputs in;

 private:
  Engine oracle_;
};

class OnTheHost : public testing::Test, public Checked {};

class OnEveryBackend : public testing::TestWithParam<Machine>, public Checked {
 public:
  OnEveryBackend() : Checked(GetParam()) {}

 protected:
  void SetUp() override {
    if (on_gpu()) need_gpu();
  }
  [[nodiscard]] static bool on_gpu() { return GetParam() == Machine::cuda; }
  /// Whether a sweep has this case. On the stand-in each kernel takes a third of a second to build.
  [[nodiscard]] static bool is_sampled(std::size_t place, std::size_t one_in) {
    return !on_gpu() || is_exhaustive() || place % one_in == 0;
  }
};

class OnTheGpu : public testing::Test, public Checked {
 public:
  OnTheGpu() : Checked(Machine::cuda) {}

 protected:
  void SetUp() override { need_gpu(); }
};

/// For what only the stand-in can show.
class OnTheStandIn : public OnTheGpu {
 protected:
  void SetUp() override { need_stand_in(); }

  stand_in::Controls* driver = stand_in_controls();
};

/// Whether `action` throws an Error with this code, whose message has all the `parts`.
testing::AssertionResult fails(ErrorCode code, const std::vector<std::string>& parts,
                               const std::function<void()>& action);

/// An allocator that notes what it is asked for, and can be made to fail.
struct CountingAllocator {
  [[nodiscard]] EngineOptions options();

  std::vector<std::size_t> requests;
  std::int64_t live_bytes = 0;
  std::int64_t failures_after = -1;  ///< Requests that still succeed; negative for all.
};

}  // namespace kfuse::test
