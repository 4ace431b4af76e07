#include "jit/cpu/compile/loader.hpp"

#include "ir/fail.hpp"
#include "jit/cpu/compile/library.hpp"

#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ExecutorProcessControl.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Process.h>

namespace kfuse::jit::cpu {
namespace {

namespace orc = llvm::orc;

/// Each kernel has an ORC session of its own. Kernels then share no lock and no table that grows,
/// and ending the session unmaps everything.
class Session final : public LoadedCode {
 public:
  Session()
      : memory_(llvm::sys::Process::getPageSizeEstimate()),
        session_(std::make_unique<orc::UnsupportedExecutorProcessControl>()),
        linker_(session_, memory_) {
    // By default ORC prints these.
    session_.setErrorReporter(
        [this](llvm::Error error) { problems_ += toString(std::move(error)) + "; "; });
  }

  // The one failure possible is that of munmap, about which a destructor can do nothing.
  ~Session() override { llvm::consumeError(session_.endSession()); }

  void link(const Object& object, const std::string& name) {
    orc::JITDylib& library = session_.createBareJITDylib("kernel");
    orc::SymbolMap imports;
    for (const LibraryFunction& imported : library_functions()) {
      if (object.bytes.find(imported.symbol) == std::string::npos) continue;
      imports[session_.intern(imported.symbol)] = {orc::ExecutorAddr::fromPtr(imported.address),
                                                   llvm::JITSymbolFlags::Exported};
    }
    check(library.define(orc::absoluteSymbols(std::move(imports))));
    check(linker_.add(library, llvm::MemoryBuffer::getMemBufferCopy(object.bytes)));
    llvm::Expected<orc::ExecutorSymbolDef> symbol = session_.lookup({&library}, name);
    check(symbol.takeError());
    function = symbol->getAddress().toPtr<KernelFunction>();
    scratch = object.scratch;
    // The code and its constants each start on a page of their own.
    bytes_ = sizeof(Session) + object.bytes.size() +
             std::size_t{2} * llvm::sys::Process::getPageSizeEstimate();
  }

  [[nodiscard]] std::size_t bytes() const override { return bytes_; }

 private:
  void check(llvm::Error error) const {
    if (!error) return;
    ir::fail(ErrorCode::compilation_failed, "compile: the kernel could not be loaded: {}{}",
             problems_, toString(std::move(error)));
  }

  std::string problems_;
  llvm::jitlink::InProcessMemoryManager memory_;
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer linker_;
  std::size_t bytes_ = 0;
};

}  // namespace

std::shared_ptr<const LoadedCode> load_object(const Object& object, const std::string& symbol) {
  auto session = std::make_shared<Session>();
  session->link(object, symbol);
  return session;
}

}  // namespace kfuse::jit::cpu
