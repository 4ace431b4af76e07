#include "jit/cpu/compile/bundle.hpp"

#include "cache/fork_safe_mutex.hpp"
#include "ir/fail.hpp"
#include "jit/cpu/codegen/builder.hpp"
#include "jit/cpu/compile/compiler.hpp"
#include "jit/cpu/launch.hpp"

#include <llvm/IR/Constants.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>
#include <llvm/Target/TargetMachine.h>

#include <map>

namespace kfuse::jit::cpu {

struct Bundle::State {
  struct Kernel {
    llvm::Function* function;
    ScratchNeeds scratch;
  };

  llvm::Constant* number(std::integral auto value) {
    return llvm::ConstantInt::get(llvm::Type::getInt64Ty(context),
                                  static_cast<std::uint64_t>(value));
  }

  llvm::GlobalVariable* define(const std::string& name, llvm::Constant* value) {
    auto* made = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(name, value->getType()));
    made->setInitializer(value);
    made->setConstant(true);
    made->setLinkage(llvm::GlobalValue::InternalLinkage);
    made->setAlignment(llvm::Align(Memory::alignment));
    return made;
  }

  llvm::Constant* text(const std::string& name, std::string_view bytes) {
    return define(name, llvm::ConstantDataArray::getString(context, bytes));
  }

  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::LLVMContext context;
  llvm::Module module{"kfuse", context};
  std::map<KernelDigest, Kernel> kernels;
};

class Bundle::Gatherer final : public CodeSource {
 public:
  Gatherer(State& state, const NamedTarget& named)
      : CodeSource(named.target), state_(state), name_(named.name) {}

  std::string compile(const CpuLaunch& /*launch*/, Listings* /*listings*/) override { return {}; }

  std::shared_ptr<const Code> link(const CpuLaunch& launch, std::string_view /*binary*/) override {
    const KernelDigest digest = digest_of(launch, name_);
    if (!state_.kernels.contains(digest)) state_.kernels[digest] = add(launch);
    auto code = std::make_shared<LoadedCode>();
    code->scratch = state_.kernels[digest].scratch;
    return code;
  }

 private:
  State::Kernel add(const CpuLaunch& launch) {
    const cache::ForkBarrier in_llvm;
    const std::string symbol = fmt::format("{}.{}", launch.kernel().symbol, state_.kernels.size());
    Builder builder(state_.module, symbol, target);
    const ScratchNeeds scratch = launch.emit(builder);
    llvm::Function* function = state_.module.getFunction(symbol);
    function->setLinkage(llvm::GlobalValue::InternalLinkage);
    function->addFnAttr("target-cpu", target.cpu);
    function->addFnAttr("target-features", target.features);
    return {function, scratch};
  }

  State& state_;
  std::string_view name_;
};

Bundle::Bundle(const NamedTarget& any) : state_(std::make_unique<State>()) {
  state_->machine = make_machine(any.target);
  state_->module.setTargetTriple(state_->machine->getTargetTriple().str());
  state_->module.setDataLayout(state_->machine->createDataLayout());
}

Bundle::~Bundle() = default;

std::unique_ptr<CodeSource> Bundle::gatherer(const NamedTarget& target) {
  return std::make_unique<Gatherer>(*state_, target);
}

std::size_t Bundle::kernel_count() const { return state_->kernels.size(); }

std::vector<std::string> Bundle::libraries() const {
  std::vector<std::string> all;
  for (const auto& [prefix, library] :
       {std::pair("Sleef_", "sleef"), {"kfuse_sort_", "hwy_contrib"}}) {
    if (std::ranges::any_of(state_->module, [&, start = prefix](const llvm::Function& each) {
          return each.isDeclaration() && each.getName().starts_with(start);
        }))
      all.emplace_back(library);
  }
  return all;
}

std::string Bundle::finish(const std::string& symbol, std::string_view description,
                           std::string_view file) && {
  const cache::ForkBarrier in_llvm;
  State& state = *state_;
  static_assert(sizeof(BuiltKernel) == 6 * sizeof(std::int64_t));
  std::vector<llvm::Constant*> table;
  for (const auto& [digest, kernel] : state.kernels) {
    const auto& [slots, slot_element_bytes, reductions] = kernel.scratch;
    table.insert(table.end(),
                 {state.number(digest[0]), state.number(digest[1]), kernel.function,
                  state.number(slots), state.number(slot_element_bytes), state.number(reductions)});
  }
  llvm::Constant* built = llvm::ConstantStruct::getAnon(
      {state.text("kfuse.source", source_id), state.text("kfuse.description", description),
       state.text("kfuse.file", file), state.number(file.size()),
       state.define("kfuse.kernels", llvm::ConstantStruct::getAnon(state.context, table)),
       state.number(state.kernels.size())});
  state.define(symbol, built)->setLinkage(llvm::GlobalValue::ExternalLinkage);
  return generate(*state.machine, state.module);
}

}  // namespace kfuse::jit::cpu
