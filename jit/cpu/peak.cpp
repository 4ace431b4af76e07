#include "jit/cpu/peak.hpp"

#include <unistd.h>

#if defined(__aarch64__)
#include <arm_neon.h>
#else
#include <immintrin.h>
#endif

#include <algorithm>
#include <chrono>
#include <cstring>
#include <limits>

namespace kfuse::jit::cpu {
namespace {

// Enough to hide the latency of two units, and few enough for sixteen registers.
constexpr int chains = 12;
constexpr int rounds = 200'000;

// A function's instruction set cannot be a template argument. The empty asm keeps each step.
// NOLINTBEGIN(bugprone-macro-parentheses, misc-const-correctness, modernize-avoid-c-arrays)
#define KFUSE_MULTIPLY_ADDS(Vector, registers, step)                        \
  Vector x = Vector{} + 0.5F;                                               \
  asm volatile("" : registers(x));                                          \
  Vector sums[chains] = {};                                                 \
  for (int round = 0; round < rounds; ++round) {                            \
    _Pragma("GCC unroll 12") for (int chain = 0; chain < chains; ++chain) { \
      Vector sum = sums[chain];                                             \
      sum = step;                                                           \
      asm volatile("" : registers(sum));                                    \
      sums[chain] = sum;                                                    \
    }                                                                       \
  }

#if defined(__aarch64__)
void multiply_adds(Isa /*isa*/) { KFUSE_MULTIPLY_ADDS(float32x4_t, "+w", vfmaq_f32(sum, x, x)) }
#else
[[gnu::target("avx2,fma")]] void with_avx2() {
  KFUSE_MULTIPLY_ADDS(__m256, "+x", _mm256_fmadd_ps(sum, x, x))
}

[[gnu::target("avx512f")]] void with_avx512() {
  KFUSE_MULTIPLY_ADDS(__m512, "+v", _mm512_fmadd_ps(sum, x, x))
}

void multiply_adds(Isa isa) {
  if (isa == Isa::avx512) return with_avx512();
  if (isa == Isa::avx2) return with_avx2();
  KFUSE_MULTIPLY_ADDS(__m128, "+x", (sum * x) + x)
}
#endif
// NOLINTEND(bugprone-macro-parentheses, misc-const-correctness, modernize-avoid-c-arrays)

double best_seconds(Threads& threads, int runs, const std::function<void(int)>& body) {
  double best = std::numeric_limits<double>::infinity();
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    threads.count() == 1 ? body(0) : threads.run(threads.count(), body);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::min(best, taken.count());
  }
  return best;
}

double copy_bytes_per_second(Memory& memory, Threads& threads) {
  // Source and destination together are four times the last cache, within reason.
  const auto cache_bytes = static_cast<std::size_t>(std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), 0L));
  const std::size_t wanted = std::clamp<std::size_t>(2 * cache_bytes, 64 << 20, 256 << 20);
  const auto parts = static_cast<std::size_t>(threads.count());
  const std::size_t part_bytes = wanted / parts / Memory::alignment * Memory::alignment;
  const std::shared_ptr<Buffer> buffer = memory.allocate(2 * parts * part_bytes);
  const auto start_of = [&](int part) {
    return buffer->data + 2 * static_cast<std::size_t>(part) * part_bytes;
  };
  best_seconds(threads, 1, [&](int part) { std::memset(start_of(part), 1, 2 * part_bytes); });
  const double seconds = best_seconds(threads, 8, [&](int part) {
    std::memcpy(start_of(part) + part_bytes, start_of(part), part_bytes);
  });
  return static_cast<double>(2 * parts * part_bytes) / seconds;
}

}  // namespace

DevicePeak measure_peak(Isa isa, Memory& memory, Threads& threads) {
  const double bytes_per_second = copy_bytes_per_second(memory, threads);
  const double lanes = static_cast<double>(register_bytes(isa)) / sizeof(float);
  const double flops = 2 * lanes * chains * rounds * threads.count();
  const double seconds = best_seconds(threads, 20, [isa](int) { multiply_adds(isa); });
  return {bytes_per_second / 1e9, flops / seconds / 1e9};
}

}  // namespace kfuse::jit::cpu
