#include "jit/cpu/built.hpp"

#include "ir/fail.hpp"
#include "jit/cpu/launch.hpp"

#define XXH_INLINE_ALL
#include <sys/auxv.h>
#include <xxhash.h>

namespace kfuse::jit::cpu {
namespace {

#ifdef __x86_64__
#define KFUSE_X86_HAS(feature) (__builtin_cpu_supports(feature) != 0)
#define KFUSE_ARM_HAS(feature) false
#else
#define KFUSE_X86_HAS(feature) false
#define KFUSE_ARM_HAS(feature) ((getauxval(AT_HWCAP) & (feature)) != 0)
#endif

std::array<NamedTarget, 6> list_targets() {
#ifdef __x86_64__
  __builtin_cpu_init();
#endif
  const bool has_v3 = KFUSE_X86_HAS("avx2") && KFUSE_X86_HAS("fma") && KFUSE_X86_HAS("f16c") &&
                      KFUSE_X86_HAS("bmi") && KFUSE_X86_HAS("bmi2");
  const bool has_v4 = has_v3 && KFUSE_X86_HAS("avx512bw") && KFUSE_X86_HAS("avx512vl") &&
                      KFUSE_X86_HAS("avx512dq") && KFUSE_X86_HAS("avx512cd");
  constexpr std::int64_t v4_core_cache_bytes = 1 << 20;
  return {
      {{"x86-64", {"x86-64", "", Isa::sse2, 4}, KFUSE_X86_HAS("sse2")},
       {"x86-64-v3", {"x86-64-v3", "", Isa::avx2, 8}, has_v3},
       {"x86-64-v4", {"x86-64-v4", "", Isa::avx512, 16, v4_core_cache_bytes}, has_v4},
       {"x86-64-v4-dot",
        {.cpu = "x86-64-v4",
         .features = "+avx512vnni,+avx512bf16",
         .isa = Isa::avx512,
         .lanes = 16,
         .core_cache_bytes = v4_core_cache_bytes,
         .has_byte_dots = true,
         .has_bfloat16_dots = true},
        has_v4 && KFUSE_X86_HAS("avx512vnni") && KFUSE_X86_HAS("avx512bf16")},
       {"aarch64", {"generic", "+neon", Isa::neon, 4}, KFUSE_ARM_HAS(HWCAP_ASIMD)},
       {"aarch64-dot",
        {.cpu = "generic", .features = "+neon,+dotprod", .isa = Isa::neon, .has_byte_dots = true},
        KFUSE_ARM_HAS(HWCAP_ASIMDDP)}}};
}

class BuiltCode final : public CodeSource {
 public:
  BuiltCode(const Built& built, const NamedTarget& named)
      : CodeSource(named.target),
        name_(named.name),
        kernels_(built.kernels, static_cast<std::size_t>(built.kernel_count)) {}

  std::string compile(const CpuLaunch& /*launch*/, Listings* /*listings*/) override { return {}; }

  std::shared_ptr<const Code> link(const CpuLaunch& launch, std::string_view /*binary*/) override {
    const KernelDigest digest = digest_of(launch, name_);
    const auto found = std::ranges::lower_bound(kernels_, digest, {}, &BuiltKernel::digest);
    if (found == kernels_.end() || found->digest != digest) {
      ir::fail(ErrorCode::compilation_failed,
               "the kernel {} was not built. An input that the program writes must be aligned to "
               "64 bytes, and share no memory with another.",
               launch.kernel().symbol);
    }
    auto code = std::make_shared<LoadedCode>();
    code->function = found->function;
    code->scratch = found->scratch;
    return code;
  }

 private:
  std::string_view name_;
  std::span<const BuiltKernel> kernels_;
};

}  // namespace

std::span<const NamedTarget> named_targets() {
  static const auto* const all = new std::array(list_targets());
  return *all;
}

const NamedTarget& target_named(std::string_view name) {
  std::string names;
  for (const NamedTarget& each : named_targets()) {
    if (each.name == name) return each;
    names += fmt::format(" {}", each.name);
  }
  ir::fail(ErrorCode::invalid_argument, "there is no target named {}. The targets are:{}", name,
           names);
}

KernelDigest digest_of(const CpuLaunch& launch, std::string_view target) {
  std::string key = fmt::format("{}\n{}", target, launch.kernel().key());
  launch.append_key(key);
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return {hash.high64, hash.low64};
}

std::unique_ptr<CodeSource> code_in(const Built& built, const NamedTarget& target) {
  return std::make_unique<BuiltCode>(built, target);
}

}  // namespace kfuse::jit::cpu
