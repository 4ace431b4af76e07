#include "jit/cuda/driver/gpu.hpp"

#include <memory>
#include <utility>

namespace kfuse::jit::cuda {
namespace {

using kfuse::cuda::DeviceProperties;

enum class Attribute : std::uint8_t {
  threads_per_block = 1,
  sm_count = 16,
  l2_bytes = 38,
  threads_per_sm = 39,
  major = 75,
  minor = 76,
  shared_bytes_per_sm = 81,
  registers_per_sm = 82,
  blocks_per_sm = 106,
  reserved_shared_bytes = 111,
  has_pools = 115,
  has_clusters = 120,
};

constexpr unsigned event_without_timing = 2;
constexpr int relaxed_capture = 2;

/// CUDA refuses to follow all of a context's streams while any is being captured, and spoils that.
std::mutex& own_captures() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}

thread_local const Gpu* made_current = nullptr;  // By the innermost Current.
thread_local Handle hosts_context = nullptr;

int count_devices(const Driver& driver) {
  int count = 0;
  driver.check(driver.device_count(&count), "counting the GPUs");
  return count;
}

int device_at(const Driver& driver, int index) {
  if (const int count = count_devices(driver); index < 0 || index >= count) {
    ir::fail(ErrorCode::device_unavailable,
             "there is no device cuda:{}: the driver shows {} GPU{}, numbered from 0", index, count,
             count == 1 ? "" : "s");
  }
  int device = 0;
  driver.check(driver.device_get(&device, index), "finding the GPU");
  return device;
}

int query(const Driver& driver, int device, Attribute attribute) {
  int value = 0;
  driver.check(driver.device_attribute(&value, static_cast<int>(attribute), device),
               "asking the GPU's properties");
  return value;
}

DeviceProperties query_device(const Driver& driver, int index) {
  const int device = device_at(driver, index);
  std::array<char, 256> name{};
  driver.check(driver.device_name(name.data(), name.size() - 1, device), "asking the GPU's name");
  const auto get = [&](Attribute attribute) { return query(driver, device, attribute); };
  return {.name = name.data(),
          .architecture = 10 * get(Attribute::major) + get(Attribute::minor),
          .sm_count = get(Attribute::sm_count),
          .max_threads_per_block = get(Attribute::threads_per_block),
          .max_threads_per_sm = get(Attribute::threads_per_sm),
          .max_blocks_per_sm = get(Attribute::blocks_per_sm),
          .registers_per_sm = get(Attribute::registers_per_sm),
          .shared_bytes_per_sm = get(Attribute::shared_bytes_per_sm),
          .reserved_shared_bytes_per_block = get(Attribute::reserved_shared_bytes)};
}

}  // namespace

std::vector<DeviceProperties> query_devices(const Driver& driver) {
  std::vector<DeviceProperties> all(static_cast<std::size_t>(count_devices(driver)));
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = query_device(driver, static_cast<int>(i));
  return all;
}

Gpu::Gpu(const Driver& loaded, int ordinal)
    : driver(loaded),
      index(ordinal),
      properties(query_device(driver, index)),
      l2_bytes(query(driver, device_at(driver, index), Attribute::l2_bytes)),
      has_pools(query(driver, device_at(driver, index), Attribute::has_pools) != 0),
      has_clusters(query(driver, device_at(driver, index), Attribute::has_clusters) != 0) {
  if (properties.architecture < 75) {
    ir::fail(ErrorCode::device_unavailable, "cuda:{} ({}) is sm_{}, and kfuse needs sm_75 or later",
             index, properties.name, properties.architecture);
  }
  driver.check(driver.context_retain(&context_, device_at(driver, index)), "opening the GPU");
}

Gpu::~Gpu() {
  // Nobody is left to hear of a failure.
  if (int device = 0; Driver::is_usable() && driver.device_get(&device, index) == Result::success)
    driver.context_release(device);
}

Gpu::Current::Current(const Gpu& gpu) : driver_(gpu.driver), outer_(made_current) {
  require_usable_driver();
  if (outer_ == &gpu) return;
  Handle found = nullptr;
  driver_.check(driver_.context_get(&found), "asking for the current context");
  hosts_context = outer_ == nullptr ? found : nullptr;
  pushed_ = found != gpu.context_;
  if (pushed_) driver_.check(driver_.context_push(gpu.context_), "making the GPU current");
  made_current = &gpu;
}

Gpu::Current::~Current() {
  made_current = outer_;
  if (Handle popped = nullptr; pushed_ && Driver::is_usable()) driver_.context_pop(&popped);
}

Gpu::Relaxed::Relaxed(const Gpu& gpu) : driver_(gpu.driver), current_(gpu) {
  driver_.check(driver_.capture_mode_swap(&mode_), "setting the thread's capture mode");
}

Gpu::Relaxed::~Relaxed() {
  if (Driver::is_usable()) driver_.capture_mode_swap(&mode_);
}

void Gpu::lend_context(const std::function<void()>& host_code) const {
  require_usable_driver();
  driver.check(driver.context_push(context_), "making the GPU current");
  const auto restore = [outer = std::exchange(made_current, nullptr)](const Driver* used) {
    made_current = outer;
    hosts_context = nullptr;
    if (Handle popped = nullptr; Driver::is_usable()) used->context_pop(&popped);
  };
  const std::unique_ptr<const Driver, decltype(restore)> lent(&driver, restore);
  host_code();
}

bool Gpu::has_green_stream(Handle stream) const {
  Handle context = nullptr;
  constexpr std::string_view asking = "asking about the host's stream";
  if (driver.stream_green_context != nullptr)
    driver.check(driver.stream_green_context(stream, &context), asking);
  if (context == nullptr) return false;
  driver.check(driver.stream_context(stream, &context), asking);
  driver.check(driver.context_push(context), asking);
  int device = 0;
  const Result result = driver.context_device(&device);
  driver.context_pop(&context);
  driver.check(result, asking);
  return device == device_at(driver, index);
}

std::shared_ptr<void> Gpu::capture(const std::function<void(Handle)>& work) {
  constexpr std::string_view capturing = "making a CUDA graph";
  const Relaxed relaxed(*this);
  const std::lock_guard lock(own_captures());
  Handle stream = nullptr;
  driver.check(driver.stream_create(&stream, non_blocking_stream), capturing);
  const std::unique_ptr<void, Result (*)(Handle)> own_stream(stream, driver.stream_destroy);
  driver.check(driver.capture_begin(stream, relaxed_capture), capturing);
  Handle graph = nullptr;
  try {
    work(stream);
  } catch (...) {
    if (driver.capture_end(stream, &graph) == Result::success) driver.graph_destroy(graph);
    throw;
  }
  driver.check(driver.capture_end(stream, &graph), capturing);
  return {graph, driver.graph_destroy};
}

bool Gpu::was_current() const { return made_current == nullptr && hosts_context == context_; }

void Gpu::defer(std::exception_ptr failure) noexcept {
  const std::lock_guard lock(mutex_);
  if (!deferred_) deferred_ = std::move(failure);
}

void Gpu::raise_deferred() {
  const std::lock_guard lock(mutex_);
  if (deferred_) std::rethrow_exception(std::exchange(deferred_, nullptr));
}

Event::Event(Gpu& gpu, Timing timing) : gpu_(gpu) {
  gpu.driver.check(
      gpu.driver.event_create(&handle_, timing == Timing::on ? 0 : event_without_timing),
      "making an event");
}

Event::~Event() {
  gpu_.clean_up([&] { gpu_.driver.check(gpu_.driver.event_destroy(handle_), "ending an event"); });
}

void Event::record(Handle stream) const {
  gpu_.driver.check(gpu_.driver.event_record(handle_, stream), "recording an event");
}

void Event::record_everywhere() const {
  const std::lock_guard lock(own_captures());
  const Driver& driver = gpu_.driver;
  driver.check(driver.context_record != nullptr ? driver.context_record(gpu_.context(), handle_)
                                                : driver.context_wait(),
               "recording an event after all streams");
}

void Event::hold_back(Handle stream) const {
  gpu_.driver.check(gpu_.driver.stream_follow(stream, handle_, 0), "ordering two streams");
}

bool Event::has_passed() const {
  const Result result = gpu_.driver.event_query(handle_);
  if (result != Result::not_ready) gpu_.driver.check(result, "asking whether work has finished");
  return result == Result::success;
}

void Event::wait() const { gpu_.driver.check(gpu_.driver.event_wait(handle_), "waiting"); }

double Event::seconds_since(const Event& start) const {
  wait();
  float milliseconds = 0;
  gpu_.driver.check(gpu_.driver.event_milliseconds(&milliseconds, start.handle_, handle_),
                    "timing");
  return milliseconds * 1e-3;
}

}  // namespace kfuse::jit::cuda
