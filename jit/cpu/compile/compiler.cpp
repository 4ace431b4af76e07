#include "jit/cpu/compile/compiler.hpp"

#include "ir/fail.hpp"
#include "jit/cpu/codegen/builder.hpp"
#include "jit/cpu/cores.hpp"

#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <sys/auxv.h>

namespace kfuse::jit::cpu {
namespace {

/// The options are global, but this copy of LLVM is kfuse's alone.
void start_llvm() {
#define KFUSE_START_TARGET(name)      \
  LLVMInitialize##name##TargetInfo(); \
  LLVMInitialize##name##Target();     \
  LLVMInitialize##name##TargetMC();   \
  LLVMInitialize##name##AsmPrinter();
#ifdef KFUSE_HAS_X86
  KFUSE_START_TARGET(X86)
#endif
#ifdef KFUSE_HAS_AArch64
  KFUSE_START_TARGET(AArch64)
#endif
  // The IR's loops already have simple addresses, and their vectors interleaved to hide latency.
  // Without these passes it compiles in half the time, and runs no slower (AMD EPYC, Zen 3).
  constexpr std::array options = {"kfuse", "-disable-lsr", "-disable-cgp", "-disable-post-ra",
                                  "-enable-misched=false"};
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (!llvm::cl::ParseCommandLineOptions(options.size(), options.data(), "", &stream))
    ir::internal_error("LLVM refused an option: " + problems);
}

}  // namespace

Target host_target() {
  Target target{.cpu = llvm::sys::getHostCPUName().str()};
  const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  for (const auto& feature : features) {
    target.features += fmt::format("{}{}{}", target.features.empty() ? "" : ",",
                                   feature.second ? '+' : '-', feature.first().str());
  }
#if defined(__aarch64__)
  target.isa = Isa::neon;
  target.has_byte_dots = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  if (target.has_byte_dots) target.features += target.features.empty() ? "+dotprod" : ",+dotprod";
#else
  if (features.lookup("avx2") && features.lookup("fma") && features.lookup("f16c")) {
    target.isa =
        features.lookup("avx512bw") && features.lookup("avx512vl") ? Isa::avx512 : Isa::avx2;
    target.has_byte_dots = features.lookup(target.isa == Isa::avx512 ? "avx512vnni" : "avxvnni");
    target.has_bfloat16_dots = target.isa == Isa::avx512 && features.lookup("avx512bf16");
  }
#endif
  target.lanes = register_bytes(target.isa) / unsigned{sizeof(float)};
  // The first level is two caches.
  if (const std::vector<std::int64_t> sizes = cache_sizes(); sizes.size() > 2) {
    target.core_cache_bytes = sizes[2];
    target.cache_bytes = sizes.back();
  }
  return target;
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target) {
  static std::once_flag started;
  std::call_once(started, start_llvm);
  const std::string triple =
      target.isa == Isa::neon ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu";
  std::string error;
  const llvm::Target* kind = llvm::TargetRegistry::lookupTarget(triple, error);
  if (kind == nullptr)
    ir::fail(ErrorCode::compilation_failed, "this kfuse cannot make code for {}: {}", triple,
             error);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;  // Each op rounds.
  return std::unique_ptr<llvm::TargetMachine>(kind->createTargetMachine(
      triple, target.cpu, target.features, options, llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

/// Runs LLVM's code generator alone. The IR is vector code already, and the optimiser's passes
/// would take as long again without making it faster.
std::string generate(llvm::TargetMachine& machine, llvm::Module& module, bool as_assembly) {
  std::string problems;
  llvm::raw_string_ostream problem_stream(problems);
  if (llvm::verifyModule(module, &problem_stream))
    ir::internal_error("invalid LLVM IR: " + problems);
  const auto type =
      as_assembly ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, type)) {
    ir::fail(ErrorCode::compilation_failed, "compile: LLVM cannot emit code for {}",
             machine.getTargetTriple().str());
  }
  passes.run(module);
  return std::string(output);
}

Compiler::Compiler(Target target) : target_(std::move(target)) {}
Compiler::~Compiler() = default;

std::unique_ptr<llvm::TargetMachine> Compiler::take_machine() {
  {
    const std::lock_guard lock(mutex_);
    if (!idle_machines_.empty()) {
      std::unique_ptr<llvm::TargetMachine> machine = std::move(idle_machines_.back());
      idle_machines_.pop_back();
      return machine;
    }
  }
  return make_machine(target_);
}

Object Compiler::compile(const std::string& symbol, const Emit& emit, Listings* listings) {
  std::unique_ptr<llvm::TargetMachine> machine = take_machine();
  Object object;
  // Code generation rewrites its module, so each output gets a new one.
  const auto build = [&](bool as_assembly) {
    llvm::LLVMContext context;
    llvm::Module module("kfuse", context);
    module.setTargetTriple(machine->getTargetTriple().str());
    module.setDataLayout(machine->createDataLayout());
    Builder builder(module, symbol, target_);
    object.scratch = emit(builder);
    if (as_assembly) {
      llvm::raw_string_ostream stream(listings->emplace_back("ll", "").second);
      module.print(stream, nullptr);
    }
    return generate(*machine, module, as_assembly);
  };
  if (listings != nullptr) listings->emplace_back("s", build(true));
  object.bytes = build(false);
  const std::lock_guard lock(mutex_);
  idle_machines_.push_back(std::move(machine));
  return object;
}

}  // namespace kfuse::jit::cpu
