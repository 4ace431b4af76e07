#include "jit/cuda/driver/driver.hpp"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

namespace kfuse::jit::cuda {
namespace {

constexpr int oldest_version = 12010;  // Kernels can take more than 4 KiB of arguments from here.

std::atomic<const char*> why_unusable = nullptr;

}  // namespace

Driver::Driver(const std::string& path) : library("the NVIDIA driver", path) {
#define KFUSE_FIND(member, symbol, ...) library.find(#symbol, member);
  KFUSE_DRIVER_FUNCTIONS(KFUSE_FIND)
#undef KFUSE_FIND
  // The two have one signature, and drivers before 12.8 have only the second.
  library.find(
      library.has("cuEventElapsedTime_v2") ? "cuEventElapsedTime_v2" : "cuEventElapsedTime",
      event_milliseconds);
  if (library.has("cuCtxRecordEvent")) library.find("cuCtxRecordEvent", context_record);
  if (library.has("cuStreamGetGreenCtx")) library.find("cuStreamGetGreenCtx", stream_green_context);
  if (const Result result = init(0); result != Result::success) {
    ir::fail(ErrorCode::device_unavailable, "the NVIDIA driver ({}) did not start: {}", path,
             describe(result));
  }
  int number = 0;
  check(version(&number), "asking the driver's version");
  major_version = number / 1000;
  if (number < oldest_version) {
    ir::fail(ErrorCode::device_unavailable,
             "the NVIDIA driver is for CUDA {}.{}, and kfuse needs 12.1 or later", major_version,
             number % 1000 / 10);
  }
  // Exit handlers run in reverse, so this one comes before any of the driver's own.
  if (std::atexit([] { why_unusable = "the process is exiting"; }) != 0 ||
      pthread_atfork(nullptr, nullptr, [] {
        why_unusable = "this process was forked after CUDA had started. Spawn it instead";
      }) != 0) {
    ir::fail(ErrorCode::out_of_memory, "no room is left for exit and fork handlers");
  }
}

const Driver& Driver::load(const std::filesystem::path& path) {
  require_usable_driver();
  static auto* const mutex = new std::mutex;
  static auto* const loaded = new std::map<std::filesystem::path, const Driver*>;
  const std::lock_guard lock(*mutex);
  const Driver*& driver = (*loaded)[path];
  if (driver == nullptr) driver = new Driver(path.empty() ? "libcuda.so.1" : path.string());
  return *driver;
}

bool Driver::is_usable() { return why_unusable.load(std::memory_order_relaxed) == nullptr; }

void require_usable_driver() {
  if (const char* why = why_unusable.load(std::memory_order_relaxed))
    ir::fail(ErrorCode::device_unavailable, "the GPU cannot be used: {}.", why);
}

std::string Driver::describe(Result result) const {
  // The stub fails these two calls as well.
  if (result == Result::stub) return "it is the toolkit's stub for linking, and not a real driver";
  const char* name = nullptr;
  const char* text = nullptr;
  if (error_name(result, &name) != Result::success ||
      error_string(result, &text) != Result::success)
    return fmt::format("error {}", static_cast<int>(result));
  return fmt::format("{} ({})", name, text);
}

void Driver::fail(Result result, std::string_view doing) const {
  ir::fail(result == Result::out_of_memory ? ErrorCode::out_of_memory : ErrorCode::device_failed,
           "CUDA failed while {}: {}", doing, describe(result));
}

}  // namespace kfuse::jit::cuda
