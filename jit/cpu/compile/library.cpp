#include "jit/cpu/compile/library.hpp"

#include "ir/fail.hpp"
#include "jit/cpu/compile/sort_row.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

// SLEEF's deterministic variants (finz with FMA, cinz without). In the others a lane's result can
// depend on its neighbours, which fusion changes. They are declared here because sleef.h hides
// those for any instruction set that this file is not compiled for.
// clang-format off
#define KFUSE_SLEEF_OF_ANY(X, family, isa, lanes) \
  X(Sleef_##family##_sin##lanes##_u10##isa) \
  X(Sleef_##family##_cos##lanes##_u10##isa) \
  X(Sleef_##family##_tan##lanes##_u10##isa) \
  X(Sleef_##family##_asin##lanes##_u10##isa) \
  X(Sleef_##family##_acos##lanes##_u10##isa) \
  X(Sleef_##family##_atan##lanes##_u10##isa) \
  X(Sleef_##family##_atan2##lanes##_u10##isa) \
  X(Sleef_##family##_log2##lanes##_u10##isa) \
  X(Sleef_##family##_log10##lanes##_u10##isa) \
  X(Sleef_##family##_pow##lanes##_u10##isa)
#define KFUSE_SLEEF_FOR(X, family, isa, floats, doubles) \
  KFUSE_SLEEF_OF_ANY(X, family, isa, floats) \
  KFUSE_SLEEF_OF_ANY(X, family, isa, doubles) \
  X(Sleef_##family##_expm1##doubles##_u10##isa) \
  X(Sleef_##family##_log##doubles##_u10##isa) \
  X(Sleef_##family##_tanh##doubles##_u10##isa) \
  X(Sleef_##family##_erf##doubles##_u10##isa) \
  X(Sleef_##family##_erfc##doubles##_u15##isa) \
  X(Sleef_##family##_fmod##doubles##_##isa)

#define KFUSE_SLEEF_OF_X86(X) \
  KFUSE_SLEEF_FOR(X, cinz, sse2, f4, d2) \
  KFUSE_SLEEF_FOR(X, finz, avx2, f8, d4) \
  KFUSE_SLEEF_FOR(X, finz, avx512f, f16, d8)
#define KFUSE_SLEEF_OF_NEON(X) KFUSE_SLEEF_FOR(X, finz, advsimd, f4, d2)

#if defined(__x86_64__)
#define KFUSE_SLEEF KFUSE_SLEEF_OF_X86
#elif defined(__aarch64__)
#define KFUSE_SLEEF KFUSE_SLEEF_OF_NEON
#else
#error "kfuse runs on x86-64 and AArch64"
#endif
// clang-format on

#define KFUSE_DECLARE(symbol) extern "C" void symbol();
KFUSE_SLEEF(KFUSE_DECLARE)

namespace kfuse::jit::cpu {
namespace {

template <class Signature>
LibraryFunction entry(std::string_view symbol, Signature* function) {
  return {symbol, reinterpret_cast<void (*)()>(function)};
}

}  // namespace

std::span<const LibraryFunction> library_functions() {
#define KFUSE_ENTRY(symbol) LibraryFunction{#symbol, symbol},
  static const std::array functions = {
      KFUSE_SLEEF(KFUSE_ENTRY)  //
      entry<double(double, double)>("fmod", ::fmod),
      entry<double(double)>("floor", ::floor),
      entry<double(double)>("ceil", ::ceil),
      entry<double(double)>("trunc", ::trunc),
      entry("roundeven", ::roundeven),
      entry("floorf", ::floorf),
      entry("ceilf", ::ceilf),
      entry("truncf", ::truncf),
      entry("roundevenf", ::roundevenf),
      entry("kfuse_sort_row", kfuse_sort_row),
      entry("kfuse_sort_wide_row", kfuse_sort_wide_row),
  };
  return functions;
}

std::string_view vector_function(std::string_view name, bool doubles, Isa isa) {
  const std::string stem =
      fmt::format("_{}{}{}_", name, doubles ? 'd' : 'f', register_bytes(isa) / (doubles ? 8 : 4));
#define KFUSE_NAME(symbol) std::string_view(#symbol),
  static constexpr std::array of_x86 = {KFUSE_SLEEF_OF_X86(KFUSE_NAME)};
  static constexpr std::array of_neon = {KFUSE_SLEEF_OF_NEON(KFUSE_NAME)};
  using Symbols = std::span<const std::string_view>;
  for (const std::string_view symbol : isa == Isa::neon ? Symbols(of_neon) : Symbols(of_x86)) {
    if (symbol.find(stem) != std::string_view::npos) return symbol;
  }
  ir::internal_error("no vector function matches " + stem);
}

}  // namespace kfuse::jit::cpu
