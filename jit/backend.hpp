#pragma once

// What the runtime needs from a device.

#include "ir/kernel.hpp"
#include "ir/layout.hpp"
#include "jit/failure.hpp"
#include "jit/stopwatch.hpp"

#include <kfuse/host.hpp>
#include <kfuse/launch_record.hpp>

#include <atomic>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace kfuse::jit {

/// Owns some memory on a device, and gives it back when destroyed. The Backend must outlive it.
class Buffer {
 public:
  Buffer(std::byte* start, std::size_t size) : data(start), bytes(size) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  virtual ~Buffer() = default;

  std::byte* data;
  std::size_t bytes;             ///< What destroying it frees.
  std::atomic<int> exports = 0;  ///< How many arrays of the host show it.
  bool borrowed = false;
  bool read_only = false;
  Failure failure;  ///< Of its contents. It is set before anything can read them.
  /// Of borrowed memory: called after this is destroyed, once no queued work reads the memory.
  std::function<void()> release;
};

/// A compiled kernel. Destroying it frees the code, once its queued launches have finished.
class Code {
 public:
  virtual ~Code() = default;
  [[nodiscard]] virtual std::size_t bytes() const = 0;
};

/// Texts that show how a kernel was compiled, each with its file extension.
using Listings = std::vector<std::pair<std::string, std::string>>;

/// Thrown by work that has been asked to stop. What it had written is to be thrown away.
struct Interrupted : std::exception {};

/// One launch on its way through `schedule`, `load`, `reserve`, `run` and `clear`. All but the
/// first can be repeated. Everything but a fault of the device fails before `run`. The object is
/// reused, so that a warm launch allocates nothing.
class Launch {
 public:
  virtual ~Launch() = default;

  /// Chooses the loops. Both arguments must stay as they are, but for `rebase`, while it is in use.
  virtual void schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) = 0;
  /// The arguments' bases have moved, each by a multiple of the Backend's `alignment` for it.
  virtual void rebase() {}
  /// Appends everything but the Kernel that `compile` depends on.
  virtual void append_key(std::string& key) const = 0;
  /// A binary that `link` takes, in any process with this build and this Backend's `target_name`.
  [[nodiscard]] virtual std::string compile(Listings* listings) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const Code> link(std::string_view binary) const = 0;

  /// Takes the code for this key.
  virtual void load(std::shared_ptr<const Code> code) = 0;
  /// Gets whatever scratch memory it needs. A Batch or a Pipeline has its own instead.
  virtual void reserve() {}
  /// After `load`: fills in the grid, the threads and whatever else this device has of those.
  virtual void report_shape(LaunchRecord& record) const = 0;
  /// An asynchronous queue reports through `Queue::fault` instead of `fault`.
  virtual void run(ir::IndexFault& fault) = 0;
  /// Lets go of the code and the scratch memory.
  virtual void clear() noexcept = 0;

  /// If it is set, a long `run` on the CPU asks it now and then whether to throw Interrupted.
  bool (*is_interrupted)() = nullptr;
};

/// Memory that one kernel of a pipeline stores, and later ones load.
struct Link {
  std::byte* start;  ///< Null if it is the pipeline's to find, and then its maps count from 0.
  std::int64_t bytes;
  std::span<const ir::Use> uses;
};

/// Launches that take turns on blocks of their domains. They must stay loaded while it lives.
class Pipeline {
 public:
  virtual ~Pipeline() = default;
  virtual void report_shape(LaunchRecord& record) const = 0;
  /// In place of `run` on each, with the same results. See `Launch::is_interrupted`.
  virtual void run(ir::IndexFault& fault, bool (*is_interrupted)()) = 0;
};

/// The code for a part of a pipeline's stage, which has been scheduled otherwise than the whole.
using FindCode = std::function<std::shared_ptr<const Code>(std::size_t stage, Launch& part,
                                                           ir::Arguments& arguments)>;

/// Work that runs again and again in one order, and that its device can queue as one.
class Batch {
 public:
  /// A pipeline, or else launches that may run in any order.
  struct Turn {
    std::span<Launch* const> loaded;
    std::unique_ptr<Pipeline> pipeline;
  };

  virtual ~Batch() = default;
  /// In place of `run` on each. They are the same ones each time, and only their addresses change.
  virtual void run(std::span<const Turn> turns) = 0;
};

/// One context's way to a device. Its work happens in order. Thread-safe.
class Queue {
 public:
  virtual ~Queue() = default;

  [[nodiscard]] virtual std::shared_ptr<Buffer> allocate(std::size_t bytes) = 0;
  /// `data` is element 0 of the region, or null if that is empty. Throws if kernels could not use
  /// it.
  [[nodiscard]] virtual std::shared_ptr<Buffer> borrow(std::byte* data,
                                                       const ir::Region& region) = 0;
  /// From the CPU's memory, and to it. Both have finished when they return, and call no host code.
  virtual void copy_in(std::byte* destination, const void* source, std::size_t bytes) = 0;
  virtual void copy_out(void* destination, const std::byte* source, std::size_t bytes) = 0;
  /// The same with a `wait`, which releases what the host lent, so not inside an evaluation.
  void copy_from_host(std::byte* destination, const void* source, std::size_t bytes) {
    copy_in(destination, source, bytes);
    wait();
  }
  void copy_to_host(void* destination, const std::byte* source, std::size_t bytes) {
    copy_out(destination, source, bytes);
    wait();
  }
  [[nodiscard]] virtual std::unique_ptr<Launch> make_launch() = 0;
  /// In place of `run` on each, when none touches what another writes and none can be interrupted.
  virtual void run_in_any_order(std::span<Launch* const> loaded, ir::IndexFault& fault) = 0;
  [[nodiscard]] virtual std::unique_ptr<Pipeline> make_pipeline(std::span<Launch* const> loaded,
                                                                std::vector<Link> links,
                                                                const FindCode& find_code) = 0;
  /// Calls the host's code, ready for it to queue work of its own on the stream that it is given.
  virtual void call_with_stream(const std::function<void(void* stream)>& function) {
    function(nullptr);
  }
  /// Times the work that is queued from now on, without waiting. The clock must outlive it.
  [[nodiscard]] virtual std::shared_ptr<Stopwatch> start_stopwatch(const Clock& clock) {
    return std::make_shared<HostStopwatch>(clock);
  }

  /// Whether work goes on after the call that queued it. If not, the rest have nothing to do.
  [[nodiscard]] virtual bool is_asynchronous() const { return false; }
  /// Whether the host is recording the work, to run it later, and any number of times.
  [[nodiscard]] virtual bool is_capturing() { return false; }
  /// Whether a Batch may be run just now.
  [[nodiscard]] virtual bool takes_batches() { return false; }
  [[nodiscard]] virtual std::unique_ptr<Batch> make_batch() { return nullptr; }
  /// Calls `step`, which allocates, orders and launches, and calls no host code but the allocator.
  /// What each of those would ask the driver is asked once.
  virtual void run_step(const std::function<void()>& step) { step(); }
  /// Calls `steps`, which runs several, one after another. They may then share scratch memory.
  virtual void run_steps(const std::function<void()>& steps) { steps(); }
  /// Lets go of what the host has finished with. It may call the host, so not inside an evaluation.
  virtual void collect() noexcept {}
  /// Puts later work after the last write to the buffer, whichever queue made that.
  virtual void will_read(const std::shared_ptr<Buffer>& /*buffer*/) {}
  /// Puts later work after every use of the buffer, and other queues' later uses after this one's.
  virtual void will_write(const std::shared_ptr<Buffer>& /*buffer*/) {}
  /// The same for borrowed memory that the host is about to write.
  virtual void host_will_write(const ir::Region& /*region*/) {}
  /// Takes up one of the host's streams, or for null lets go of it, which does not throw. Nothing
  /// else may be using the queue.
  virtual void set_stream(void* /*stream*/) {}
  virtual void wait() {}
  /// The same, but it calls no host code, and during a capture does nothing.
  virtual void drain() {}
  /// Where the kernels that are queued from now on report a bad index. They stay open for as long
  /// as the result is held. Null during a capture, whose kernels only `fault` can speak for.
  [[nodiscard]] virtual std::shared_ptr<const Failure> open_checks() { return nullptr; }
  [[nodiscard]] virtual bool has_captured_checks() { return false; }
  /// Waits for any kernel that checks indices, and gives what they have found since it was cleared.
  [[nodiscard]] virtual ir::IndexFault fault(bool /*clear*/) { return {}; }
  /// Forgets any fault without waiting, if those kernels have finished. Returns whether they had.
  [[nodiscard]] virtual bool try_clear_fault() { return true; }
};

/// Says how a kernel would run, in lines for people. The first is its schedule.
using Describe = std::function<std::vector<std::string>(const ir::Kernel&, const ir::Arguments&)>;

struct MemoryFigures {
  std::int64_t free_bytes = 0;
  std::int64_t total_bytes = 0;
};

/// With no mask, on tensors of [batch, heads, positions, width].
struct Attention {
  DType dtype;
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t key_heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t width;
  std::int64_t value_width;
  bool is_causal;

  auto operator<=>(const Attention&) const = default;
};

/// A library's way to compute an op. Its inputs are contiguous, and aligned as new memory is. Its
/// outputs are the result and some working space.
struct WholeOp {
  ExternalOp op;
  std::size_t workspace_bytes;
};

/// One device. Thread-safe. It must outlive all that it makes.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::unique_ptr<Queue> make_queue() = 0;
  [[nodiscard]] virtual Describe describer() const = 0;
  /// A schedule may depend on an address modulo this, for memory that is only read, or that is
  /// written.
  [[nodiscard]] virtual std::size_t alignment(bool written) const = 0;
  /// All that its code depends on, besides the build and a launch's key.
  [[nodiscard]] virtual std::string target_name() const = 0;
  /// All else that its speed depends on, as far as kfuse knows.
  [[nodiscard]] virtual std::string capacity() const = 0;
  /// Nothing if the op is to be made of others.
  [[nodiscard]] virtual std::optional<WholeOp> take_whole(const Attention& /*attention*/,
                                                          float /*scale*/) {
    return std::nullopt;
  }
  /// Calls `work`, which does not throw, on one to `most` of the device's host threads.
  virtual void run_on_threads(int /*most*/, const std::function<void()>& work) { work(); }
  [[nodiscard]] virtual std::size_t pool_bytes() const = 0;
  virtual void trim() = 0;
  /// Lets go of memory that another library has had, after any work that it has queued on it.
  virtual void take_back(std::shared_ptr<Buffer>&& /*exported*/) {}
  /// Of the whole device, whoever is using it.
  [[nodiscard]] virtual MemoryFigures memory() const = 0;
  [[nodiscard]] virtual std::optional<double> power_limit_watts() const { return std::nullopt; }
  [[nodiscard]] virtual bool is_usable() const { return true; }
  /// Keeps the whole device busy for a while, and holds no lock that a launch needs.
  [[nodiscard]] virtual DevicePeak measure_peak() = 0;
};

}  // namespace kfuse::jit
