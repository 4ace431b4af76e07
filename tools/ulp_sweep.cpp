// Measures the float32 functions against libm's float64 ones, and prints the manual's table. It
// fails if one is outside its documented bound.
//
// usage: kfuse_ulp_sweep [--cuda] [STRIDE [FUNCTION...]]
// It tries every STRIDEth bit pattern. The default, 1, is all of them.

#include <kfuse/kfuse.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <future>
#include <limits>
#include <numbers>
#include <span>
#include <thread>

namespace {

using kfuse::Tensor;

struct Function {
  const char* name;
  Tensor (*compute)(Tensor);
  double (*exact)(double);
  double bound_ulps;
  /// Smaller results are judged in units of this one's last place.
  double floor = std::numeric_limits<float>::min();
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

std::vector<Function> functions() {
  using std::numbers::pi;
  using std::numbers::sqrt2;
  return {
      {"exp", kfuse::exp, std::exp, 4},
      {"log", kfuse::log, std::log, 4},
      {"tanh", kfuse::tanh, std::tanh, 4},
      {"sigmoid", kfuse::sigmoid, logistic, 4},
      {"erf", kfuse::erf, std::erf, 4},
      {"expm1", kfuse::expm1, std::expm1, 4},
      {"log1p", kfuse::log1p, std::log1p, 4},
      {"sin", kfuse::sin, std::sin, 4},
      {"cos", kfuse::cos, std::cos, 4},
      {"tan", kfuse::tan, std::tan, 4},
      {"asin", kfuse::asin, std::asin, 4},
      {"acos", kfuse::acos, std::acos, 4},
      {"atan", kfuse::atan, std::atan, 4},
      {"sinh", kfuse::sinh, std::sinh, 4},
      {"cosh", kfuse::cosh, std::cosh, 4},
      {"asinh", kfuse::asinh, std::asinh, 4},
      {"acosh", kfuse::acosh, std::acosh, 4},
      {"atanh", kfuse::atanh, std::atanh, 4},
      {"log2", kfuse::log2, std::log2, 4},
      {"log10", kfuse::log10, std::log10, 4},
      {"sqrt", kfuse::sqrt, std::sqrt, 0.5},
      {"rsqrt", kfuse::rsqrt, [](double x) { return 1 / std::sqrt(x); }, 2},
      {"softplus", kfuse::softplus,
       [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }, 4},
      {"silu", kfuse::silu, [](double x) { return x * logistic(x); }, 4, 1e-28},
      {"gelu", [](Tensor x) { return gelu(std::move(x)); },
       [](double x) { return x * std::erfc(-x / sqrt2) / 2; }, 4, 0.25},
      {"gelu (tanh)", [](Tensor x) { return gelu(std::move(x), kfuse::Approximate::tanh); },
       [](double x) { return x * logistic(std::sqrt(8 / pi) * (x + 0.044715 * x * x * x)); }, 4,
       0.25},
  };
}

struct Worst {
  double ulps = 0;
  float at = 0;
};

double error_ulps(const Function& function, float x, float result) {
  const double exact = function.exact(x);
  const auto rounded = static_cast<float>(exact);
  if (!std::isfinite(rounded) || !std::isfinite(result)) {
    const bool same = rounded == result || (std::isnan(rounded) && std::isnan(result));
    return same ? 0 : std::numeric_limits<double>::infinity();
  }
  // Only normal results are promised, but a subnormal one must not come out large.
  constexpr double smallest = std::numeric_limits<float>::min();
  if (std::abs(exact) < smallest && std::abs(result) < smallest) return 0;
  const auto exponent_bits =
      std::bit_cast<std::uint64_t>(std::max(std::abs(exact), function.floor)) & 0x7ff0000000000000;
  return std::abs(result - exact) / (std::bit_cast<double>(exponent_bits) * 0x1p-23);
}

Worst sweep(const kfuse::Engine& engine, const Function& function, std::uint64_t first,
            std::uint64_t stride) {
  Worst worst;
  std::vector<float> inputs;
  for (std::uint64_t bits = first; bits <= UINT32_MAX;) {
    for (inputs.clear(); inputs.size() < (1 << 16) && bits <= UINT32_MAX; bits += stride) {
      inputs.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
    }
    const std::vector<float> results = function.compute(engine.tensor(inputs)).to_vector<float>();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const double ulps = error_ulps(function, inputs[i], results[i]);
      if (ulps > worst.ulps) worst = {ulps, inputs[i]};
    }
  }
  return worst;
}

bool print_table(kfuse::Device device, std::uint64_t stride, std::span<char* const> names) {
  const kfuse::Engine engine({}, {.threads = 1, .device = device});
  const std::uint64_t threads = std::max(std::thread::hardware_concurrency(), 1U);
  bool within_bounds = true;
  fmt::print("| Function | Largest error (ULP) | At | Bound |\n|---|---|---|---|\n");
  for (const Function& function : functions()) {
    if (!names.empty() && std::ranges::count(names, std::string_view(function.name)) == 0) continue;
    std::vector<std::future<Worst>> parts;
    parts.reserve(threads);
    for (std::uint64_t i = 0; i < threads; ++i) {
      parts.push_back(
          std::async(std::launch::async, sweep, engine, function, i * stride, threads * stride));
    }
    Worst worst;
    for (std::future<Worst>& part : parts)
      worst = std::ranges::max(worst, part.get(), {}, &Worst::ulps);
    fmt::print("| `{}` | {:.2f} | {} | {} |\n", function.name, worst.ulps, worst.at,
               function.bound_ulps);
    std::fflush(stdout);
    within_bounds = within_bounds && worst.ulps <= function.bound_ulps;
  }
  return within_bounds;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    std::span rest(argv + 1, argv + argc);
    const bool on_gpu = !rest.empty() && std::string_view(rest[0]) == "--cuda";
    rest = rest.subspan(on_gpu ? 1 : 0);
    const std::int64_t stride = rest.empty() ? 1 : std::strtoll(rest[0], nullptr, 10);
    if (stride < 1 || stride > UINT32_MAX)
      throw std::invalid_argument("the stride must be a number from 1 to 2^32 - 1");
    const kfuse::Device device = on_gpu ? kfuse::Device::cuda() : kfuse::Device::cpu();
    return print_table(device, static_cast<std::uint64_t>(stride),
                       rest.subspan(rest.empty() ? 0 : 1))
               ? 0
               : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "kfuse_ulp_sweep: %s\n", error.what());
    return 2;
  }
}
