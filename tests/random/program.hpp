#pragma once

// A random program, as data. Any step can be left out, with those that need its result, and the
// rest is still a program: that is how a failure is shrunk.

#include "tests/support/support.hpp"

#include <map>

namespace kfuse::test::random {

using Name = int;
inline constexpr Name no_name = -1;
/// So many that one program's kernels are still there for a later one to be wrongly given.
inline constexpr std::int64_t lasting_cache_entries = 8192;

/// How an op passes on a difference in its operands, and what its own order of summing may add.
enum class Drift : std::uint8_t {
  indexing,  ///< It moves elements.
  gather,    ///< It moves them by its second operand.
  opaque,    ///< It is exact, but nothing is known of what a difference does.
  steady,    ///< Elementwise, and its extremes over any ranges lie at their ends.
  smooth,    ///< The same, but only over narrow ranges.
  jumpy,     ///< Elementwise, and anything may come of the least difference.
  product,   ///< A matmul or a conv.
  sum,
  mean,
  prod,
  extreme,
  choice,  ///< any, all, argmax and argmin.
  var,
  softmax,
  log_softmax,
  layer_norm,
  rms_norm,
  running_sum,
  running_prod,
};

struct Op {
  std::function<Tensor(const Engine&, Tensors)> apply;
  Drift drift = Drift::indexing;
  Tolerance tolerance = {};  ///< Against the interpreter.
  Dims axes = {};            ///< That it reduces.
  double parameter = 0;      ///< The correction of `var`, a norm's eps, or a conv's depth.
};

struct Step {
  enum class Kind : std::uint8_t {
    input,
    op,
    write,  ///< Its operands are pairs of a destination and a value.
    read,   ///< Evaluates its operands together, and checks them. Until then they are held.
    configure,
    claim,  ///< Something that must be so of a plan.
  };

  Kind kind;
  std::string text;  ///< With {0}, {1} and so on for the operands.
  std::vector<Name> operands = {};
  Name result = no_name;
  Contents contents = {};
  Op op = {};
  std::vector<std::vector<Slice>> windows = {};  ///< Of each destination, or empty for the whole.
  FusionConfig config = {};
  std::function<testing::AssertionResult()> claim = nullptr;
};

using Steps = std::vector<Step>;

/// The number in an environment variable, if that is set.
unsigned setting(const char* name, unsigned otherwise);

Step input_step(Name name, Contents contents);
std::string to_string(const std::vector<Slice>& slices);
std::string to_string(const Steps& steps);

/// The seed fixes the program, and its names differ from those of any other seed's.
Steps generate(unsigned seed, bool may_be_large);
/// An unrolled loop of up to 3,000 steps, under a config that lets long groups form.
Steps generate_long(unsigned seed);
/// A product that is larger than its operands, any few steps on it, and what makes it small again.
Steps generate_attention(unsigned seed);
/// Convolutions and quantised products, with any few steps between them.
Steps generate_network(unsigned seed, bool may_be_large);

/// How many elements of fused results were held to what.
struct Coverage {
  std::int64_t exact = 0;
  std::int64_t bounded = 0;
  std::int64_t unknown = 0;
};

/// Runs programs op by op with fusion off, each op against the interpreter on the same operands,
/// and then as they are configured, against that.
class Runner {
 public:
  /// `prepare` is given the engine that fuses.
  explicit Runner(Machine machine, const std::function<void(const Engine&)>& prepare = nullptr);

  /// The first thing that was wrong, or nothing. `values` gets each op's result.
  std::string run(const Steps& steps, std::map<Name, Contents>* values = nullptr);

  Engine fused;
  Engine unfused;
  Engine oracle;
  Coverage coverage;
};

/// As few of the steps as still fail on a new runner, and how. Nothing if they do not fail there.
std::string shrink(const Steps& steps, const std::function<Runner()>& make_runner);

}  // namespace kfuse::test::random
