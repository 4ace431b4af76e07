// Appends its PTX to each cubin that NVRTC makes. The other NVRTC functions are found in the real
// library, which this one links.

#include "tests/stand_in/compiler.hpp"

#include "tests/stand_in/machine.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

namespace kfuse::stand_in {
namespace {

// The header's padding says where the PTX starts. It and NVRTC's log each end in a null.
constexpr std::size_t start_offset = EI_NIDENT - sizeof(std::uint32_t);

int number_after(const std::string& text, const std::string& lead) {
  const std::size_t start = text.find(lead);
  return start == std::string::npos ? 0 : std::stoi(text.substr(start + lead.size(), 12));
}

template <class Function>
Function* real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

std::string trailer_of(nvrtcProgram program) {
  const auto text_from = [&](auto get_size, auto get_text) {
    std::size_t size = 0;
    get_size(program, &size);
    std::string text(size, '\0');
    get_text(program, text.data());
    return text;
  };
  return text_from(nvrtcGetPTXSize, nvrtcGetPTX) +
         text_from(nvrtcGetProgramLogSize, nvrtcGetProgramLog);
}

}  // namespace

const LoadedKernel& kernel_in(const void* cubin) {
  static auto& mutex = *new std::mutex;
  static auto& kernels = *new std::map<std::string, LoadedKernel>;
  const std::lock_guard lock(mutex);
  const auto* bytes = static_cast<const char*>(cubin);
  std::uint32_t start = 0;
  std::memcpy(&start, bytes + start_offset, sizeof start);
  require(std::memcmp(cubin, ELFMAG, SELFMAG) == 0 && start > 0, CUDA_ERROR_INVALID_IMAGE,
          "the cubin is not from the stand-in's NVRTC: set KFUSE_NVRTC to it too");
  const std::string ptx = bytes + start;
  if (const auto found = kernels.find(ptx); found != kernels.end()) return found->second;
  const std::string log = bytes + start + ptx.size() + 1;
  LoadedKernel kernel{number_after(log, "for 'sm_"), number_after(log, "Used "),
                      number_after(log, " barriers, "), ptx::decode(ptx)};
  return kernels.emplace(ptx, std::move(kernel)).first->second;
}

}  // namespace kfuse::stand_in

using kfuse::stand_in::real;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int count, const char* const* headers, const char* const* names) {
  if (kfuse::stand_in::Machine::get().take_failure("nvrtcCompileProgram"))
    source = "#error a test asked for it";
  return real(nvrtcCreateProgram, "nvrtcCreateProgram")(program, source, name, count, headers,
                                                        names);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  const nvrtcResult result = real(nvrtcGetCUBINSize, "nvrtcGetCUBINSize")(program, size);
  if (result == NVRTC_SUCCESS) *size += kfuse::stand_in::trailer_of(program).size();
  return result;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  const nvrtcResult result = real(nvrtcGetCUBIN, "nvrtcGetCUBIN")(program, cubin);
  if (result != NVRTC_SUCCESS) return result;
  std::size_t size = 0;
  real(nvrtcGetCUBINSize, "nvrtcGetCUBINSize")(program, &size);
  std::ranges::copy(kfuse::stand_in::trailer_of(program), cubin + size);
  const auto start = static_cast<std::uint32_t>(size);
  std::memcpy(cubin + kfuse::stand_in::start_offset, &start, sizeof start);
  return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
