// The CodeSource that compiles a kernel when it is first launched.

#include "cache/fork_safe_mutex.hpp"
#include "jit/binary.hpp"
#include "jit/cpu/backend.hpp"
#include "jit/cpu/compile/loader.hpp"
#include "jit/cpu/launch.hpp"

namespace kfuse::jit::cpu {
namespace {

class JustInTime final : public CodeSource {
 public:
  using CodeSource::CodeSource;

  std::string compile(const CpuLaunch& launch, Listings* listings) override {
    const cache::ForkBarrier in_llvm;
    const auto emit = [&](Builder& builder) { return launch.emit(builder); };
    const Object object = compiler_.compile(launch.kernel().symbol, emit, listings);
    return pack_binary(object.scratch, object.bytes);
  }

  std::shared_ptr<const Code> link(const CpuLaunch& launch, std::string_view binary) override {
    const cache::ForkBarrier in_llvm;
    Object object;
    object.bytes = unpack_binary(binary, object.scratch);
    return load_object(object, launch.kernel().symbol);
  }

 private:
  Compiler compiler_{target};
};

}  // namespace

std::unique_ptr<Backend> make_backend(const EngineOptions& options, Target target) {
  return make_backend(options, std::make_unique<JustInTime>(std::move(target)));
}

}  // namespace kfuse::jit::cpu
