#pragma once

#include <cstdint>
#include <string>

namespace kfuse::jit::cpu {

/// The instruction sets that differ in what the code generator emits.
enum class Isa : std::uint8_t { sse2, avx2, avx512, neon };

constexpr unsigned register_bytes(Isa isa) {
  return isa == Isa::avx512 ? 64 : isa == Isa::avx2 ? 32 : 16;
}

/// The instructions that multiply the numbers in two 32-bit words, and add the products to a sum:
/// four bytes (unsigned by signed), two int16s, or two bfloat16s.
enum class Dot : std::uint8_t { none, bytes, pairs, bfloat16 };

/// The processor that code is made for.
struct Target {
  std::string cpu;       ///< LLVM's name for it.
  std::string features;  ///< As in "+avx2,-avx512f".
  Isa isa = Isa::sse2;
  unsigned lanes = 4;  ///< Elements per vector: a register's worth of float32.
  /// The second level, and the last. Only choices that change no result may rest on them, since
  /// the cores of one machine can differ.
  std::int64_t core_cache_bytes = 512 << 10;
  std::int64_t cache_bytes = 32 << 20;
  bool has_byte_dots = false;
  bool has_bfloat16_dots = false;

  [[nodiscard]] bool has_fma() const { return isa != Isa::sse2; }
  [[nodiscard]] bool converts_float16() const { return isa != Isa::sse2; }
  /// Whether loads and stores of any element can be masked, as with AVX-512. AVX2 has some, but on
  /// AMD's cores those stores take a dozen cycles each. Going by the lanes lets any host test them.
  [[nodiscard]] bool has_fast_masks() const { return lanes == 16; }
};

Target host_target();

}  // namespace kfuse::jit::cpu
