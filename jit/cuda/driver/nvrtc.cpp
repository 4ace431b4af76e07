#include "jit/cuda/driver/nvrtc.hpp"

#include "jit/cuda/driver/library_search.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <memory>
#include <mutex>

namespace kfuse::jit::cuda {
namespace {

/// The sum of the numbers that stand before `unit` in ptxas's report, as in "Used 32 registers".
int figure(std::string_view log, std::string_view unit) {
  int total = 0;
  for (std::size_t end = log.find(unit); end != std::string_view::npos;
       end = log.find(unit, end + 1)) {
    int number = 0;
    std::from_chars(&log[log.rfind(' ', end - 1) + 1], &log[end], number);
    total += number;
  }
  return total;
}

}  // namespace

Nvrtc::Nvrtc(const std::string& path, int newest_major) : library_("NVRTC", path) {
  int (*version)(int*, int*) = nullptr;
  library_.find("nvrtcVersion", version);
  library_.find("nvrtcGetErrorString", error_string_);
  check(version(&version_.first, &version_.second));
  const auto refuse = [&](std::string_view why) {
    ir::fail(ErrorCode::device_unavailable, "{} is NVRTC {}.{}, {}", path, version_.first,
             version_.second, why);
  };
  if (version_ < std::pair(12, 4)) refuse("and kfuse needs 12.4 or later");
  if (version_.first > newest_major)
    refuse(fmt::format("whose code a driver for CUDA {} cannot load", newest_major));
  library_.find("nvrtcCreateProgram", create_);
  library_.find("nvrtcDestroyProgram", destroy_);
  library_.find("nvrtcCompileProgram", compile_);
  library_.find("nvrtcGetProgramLogSize", log_.size);
  library_.find("nvrtcGetProgramLog", log_.text);
  library_.find("nvrtcGetPTXSize", ptx_.size);
  library_.find("nvrtcGetPTX", ptx_.text);
  library_.find("nvrtcGetCUBINSize", cubin_.size);
  library_.find("nvrtcGetCUBIN", cubin_.text);

  int (*count_architectures)(int*) = nullptr;
  int (*list_architectures)(int*) = nullptr;
  library_.find("nvrtcGetNumSupportedArchs", count_architectures);
  library_.find("nvrtcGetSupportedArchs", list_architectures);
  int count = 0;
  check(count_architectures(&count));
  architectures_.resize(static_cast<std::size_t>(count));
  check(list_architectures(architectures_.data()));

  // NVRTC opens this by its bare name, and some builds do not look in their own folder.
  const std::filesystem::path builtins = std::filesystem::path(path).replace_filename(
      fmt::format("libnvrtc-builtins.so.{}.{}", version_.first, version_.second));
  if (std::error_code unreadable; builtins.has_parent_path() && exists(builtins, unreadable))
    std::ignore = SharedLibrary("NVRTC's built-ins", builtins);
}

const Nvrtc* Nvrtc::search(const std::filesystem::path& path, int newest_major) {
  std::string failures;
  for (const std::string& candidate : library_candidates(nvrtc_library, path)) {
    try {
      return new Nvrtc(candidate, newest_major);
    } catch (const Error& error) {
      failures += fmt::format("\n  {}", error.what());
    }
  }
  ir::fail(ErrorCode::device_unavailable, "{}{}",
           path.empty() ? "no usable NVRTC was found. Install the CUDA toolkit or the pip package "
                          "nvidia-cuda-nvrtc, or set KFUSE_NVRTC to the library."
                        : "KFUSE_NVRTC does not name a usable NVRTC.",
           failures);
}

const Nvrtc& Nvrtc::load(const std::filesystem::path& path, int newest_major) {
  static auto* const mutex = new std::mutex;
  static auto* const loaded = new std::map<std::pair<std::filesystem::path, int>, const Nvrtc*>;
  const std::lock_guard lock(*mutex);
  const Nvrtc*& nvrtc = (*loaded)[{path, newest_major}];
  if (nvrtc == nullptr) nvrtc = search(path, newest_major);
  return *nvrtc;
}

void Nvrtc::check(int result) const {
  if (result != 0)
    ir::fail(ErrorCode::compilation_failed, "NVRTC failed: {}", error_string_(result));
}

void Nvrtc::require(int architecture) const {
  if (std::ranges::find(architectures_, architecture) != architectures_.end()) return;
  ir::fail(ErrorCode::device_unavailable,
           "{} cannot compile for sm_{}, only for sm_{}. Set KFUSE_NVRTC to one that can.", name(),
           architecture, fmt::join(architectures_, ", sm_"));
}

std::string Nvrtc::get(const Getter& getter, void* program) const {
  std::size_t size = 0;
  check(getter.size(program, &size));
  std::string text(size, '\0');
  check(getter.text(program, text.data()));
  if (&getter != &cubin_ && size > 0) text.pop_back();
  return text;
}

kfuse::cuda::CompiledKernel Nvrtc::compile(std::string source, int architecture) const {
  require(architecture);
  // A cubin for the exact architecture, since a driver refuses PTX that is newer than it is.
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  std::vector options = {
      target.c_str(), "--std=c++17", "--minimal", "--fmad=false", "--modify-stack-limit=false",
      "--ptxas-options=-v",
      // Most of the prelude is unused in any one kernel, and warnings of that would bury an error.
      "--diag-suppress=177"};
  // A hit in NVRTC's own cache prints no report.
  if (version_ >= std::pair(12, 9)) options.push_back("--no-cache");

  void* program = nullptr;
  check(create_(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, destroy_);
  const int result = compile_(program, static_cast<int>(options.size()), options.data());
  const std::string log = get(log_, program);
  const int registers = figure(log, " registers");
  if (result != 0 || registers == 0) {
    ir::fail(ErrorCode::compilation_failed, "NVRTC failed for sm_{}: {}\n{}", architecture,
             result != 0 ? error_string_(result) : "it did not report the kernel's registers", log);
  }
  return {.source = std::move(source),
          .ptx = get(ptx_, program),
          .cubin = get(cubin_, program),
          .resources = {.registers = registers,
                        .shared_bytes = figure(log, " bytes smem"),
                        .local_bytes = figure(log, " bytes stack frame"),
                        .constant_bytes = figure(log, " bytes cmem")},
          .spill_bytes = figure(log, " bytes spill stores")};
}

}  // namespace kfuse::jit::cuda
