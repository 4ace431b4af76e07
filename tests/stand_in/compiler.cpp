// Appends its source to each cubin that NVRTC makes, and builds that with the host's compiler. The
// other NVRTC functions are found in the real library, which this one links.

#include "tests/stand_in/compiler.hpp"

#include "tests/stand_in/machine.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <fmt/format.h>
#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

namespace kfuse::stand_in {
namespace {

// The compiler instruments each access, and the hooks in grid.cpp take the sanitizers' place. At
// -O0 an access keeps the width that the source gave it.
constexpr const char* options =
    "-std=c++17 -O0 -w -pipe -shared -fPIC -nostdlib -fno-exceptions -ffp-contract=off "
    "-fsanitize=thread,bounds --param=tsan-instrument-func-entry-exit=0 "
    "-Wl,--wrap=__ubsan_handle_out_of_bounds";

constexpr const char* ending = R"(
extern "C" {
__attribute__((visibility("hidden"))) extern char __bss_start[], _end[];
char* stand_in_shared[] = {__bss_start, _end};
unsigned long stand_in_parameter_bytes = sizeof(Parameters);
void stand_in_entry(const Parameters* parameters) { STAND_IN_KERNEL(*parameters); }
}
)";

// The header's padding says where the source starts. It and NVRTC's log each end in a null.
constexpr std::size_t start_offset = EI_NIDENT - sizeof(std::uint32_t);

struct Notes {
  std::mutex mutex;
  std::map<nvrtcProgram, std::string> sources;
  std::map<std::pair<std::string, std::string>, HostKernel> kernels;  // By source and log.
};

Notes& notes() {
  static auto* const notes = new Notes;
  return *notes;
}

int number_after(const std::string& text, const std::string& lead, int otherwise) {
  const std::size_t start = text.find(lead);
  return start == std::string::npos ? otherwise : std::stoi(text.substr(start + lead.size(), 12));
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

/// The libraries are kept in the build folder, since many tests make the same kernels.
std::filesystem::path build(const std::string& source, const std::string& name) {
  static const auto* const prelude = new std::string(read_file(KFUSE_STAND_IN_PRELUDE));
  const std::string text = fmt::format("// {}\n#define STAND_IN_KERNEL {}\n{}{}{}", options, name,
                                       *prelude, source, ending);
  const std::filesystem::path folder = KFUSE_STAND_IN_KERNELS;
  std::filesystem::path library = folder / fmt::format("{:x}.so", std::hash<std::string>{}(text));
  if (exists(library)) return library;
  create_directories(folder);
  const std::string scratch = folder / std::to_string(getpid());
  std::ofstream(scratch + ".cpp") << text;
  const std::string command =
      fmt::format("'{0}' {1} '{2}.cpp' -o '{2}.so'", KFUSE_STAND_IN_COMPILER, options, scratch);
  // NOLINTNEXTLINE(bugprone-command-processor)
  require(std::system(command.c_str()) == 0, CUDA_ERROR_INVALID_SOURCE,
          "the host's compiler refused the kernel");
  std::filesystem::rename(scratch + ".so", library);
  std::filesystem::rename(scratch + ".cpp", library.string() + ".cpp");  // For reading a backtrace.
  return library;
}

HostKernel load(const std::string& source, const std::string& log) {
  // Kernels find the hooks in this library.
  Dl_info self;
  dladdr(options, &self);
  dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  const std::string lead = "Compiling entry function '";
  const std::size_t start = log.find(lead) + lead.size();
  const std::string name = log.substr(start, log.find('\'', start) - start);
  void* library = dlopen(build(source, name).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Fault(CUDA_ERROR_INVALID_SOURCE, dlerror());
  auto* const* shared = static_cast<std::byte**>(dlsym(library, "stand_in_shared"));
  return {.name = name,
          .cluster = static_cast<unsigned>(number_after(source, "__cluster_dims__(", 1)),
          .architecture = number_after(log, "for 'sm_", 0),
          .registers = number_after(log, "Used ", 0),
          .shared_bytes = number_after(log, " barriers, ", 0),
          .max_threads = number_after(source, "__launch_bounds__(", 1024),
          .entry = reinterpret_cast<void (*)(const void*)>(dlsym(library, "stand_in_entry")),
          .parameter_bytes = *static_cast<std::size_t*>(dlsym(library, "stand_in_parameter_bytes")),
          .shared = {shared[0], shared[1]}};
}

template <class Function>
Function* real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

std::string trailer_of(nvrtcProgram program) {
  std::size_t size = 0;
  nvrtcGetProgramLogSize(program, &size);
  std::string log(size, '\0');
  nvrtcGetProgramLog(program, log.data());
  const std::lock_guard lock(notes().mutex);
  return notes().sources[program] + '\0' + log;
}

}  // namespace

const HostKernel& host_kernel_for(const void* cubin) {
  const std::lock_guard lock(notes().mutex);
  const auto* bytes = static_cast<const char*>(cubin);
  std::uint32_t start = 0;
  std::memcpy(&start, bytes + start_offset, sizeof start);
  require(std::memcmp(cubin, ELFMAG, SELFMAG) == 0 && start > 0, CUDA_ERROR_INVALID_IMAGE,
          "the cubin is not from the stand-in's NVRTC: set KFUSE_NVRTC to it too");
  const std::string source = bytes + start;
  const std::string log = bytes + start + source.size() + 1;
  HostKernel& kernel = notes().kernels[{source, log}];
  if (kernel.entry == nullptr) kernel = load(source, log);
  return kernel;
}

}  // namespace kfuse::stand_in

using kfuse::stand_in::notes;
using kfuse::stand_in::real;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int count, const char* const* headers, const char* const* names) {
  if (kfuse::stand_in::Machine::get().take_failure("nvrtcCompileProgram"))
    source = "#error a test asked for it";
  const nvrtcResult result =
      real(nvrtcCreateProgram, "nvrtcCreateProgram")(program, source, name, count, headers, names);
  const std::lock_guard lock(notes().mutex);
  if (result == NVRTC_SUCCESS) notes().sources[*program] = source;
  return result;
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
