#include "jit/cpu/compiler.hpp"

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

/// Runs LLVM's code generator alone. The IR is vector code already, and the optimiser's passes
/// would take as long again without making it faster.
std::string generate(llvm::TargetMachine& machine, llvm::Module& module,
                     llvm::CodeGenFileType type) {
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

/// The options are global, but this copy of LLVM is kfuse's alone.
void start_llvm() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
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
  static std::once_flag started;
  std::call_once(started, start_llvm);
  const std::string triple = llvm::sys::getProcessTriple();
  std::string error;
  const llvm::Target* kind = llvm::TargetRegistry::lookupTarget(triple, error);
  if (kind == nullptr) ir::fail(ErrorCode::compilation_failed, "compile: {}", error);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;  // Each op rounds.
  return std::unique_ptr<llvm::TargetMachine>(kind->createTargetMachine(
      triple, target_.cpu, target_.features, options, llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

Object Compiler::compile(const std::string& symbol, const Emit& emit, Listings* listings) {
  std::unique_ptr<llvm::TargetMachine> machine = take_machine();
  Object object;
  // Code generation rewrites its module, so each output gets a new one.
  const auto build = [&](llvm::CodeGenFileType type) {
    llvm::LLVMContext context;
    llvm::Module module("kfuse", context);
    module.setTargetTriple(machine->getTargetTriple().str());
    module.setDataLayout(machine->createDataLayout());
    Builder builder(module, symbol, target_);
    object.scratch = emit(builder);
    std::string text;
    llvm::raw_string_ostream stream(text);
    if (llvm::verifyModule(module, &stream)) ir::internal_error("invalid LLVM IR: " + text);
    if (type == llvm::CodeGenFileType::AssemblyFile) {
      module.print(stream, nullptr);
      listings->emplace_back("ll", text);
    }
    return generate(*machine, module, type);
  };
  if (listings != nullptr) listings->emplace_back("s", build(llvm::CodeGenFileType::AssemblyFile));
  object.bytes = build(llvm::CodeGenFileType::ObjectFile);
  const std::lock_guard lock(mutex_);
  idle_machines_.push_back(std::move(machine));
  return object;
}

}  // namespace kfuse::jit::cpu
