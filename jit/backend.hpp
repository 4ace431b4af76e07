#pragma once

// What the runtime needs from a device.

#include "ir/kernel.hpp"

#include <cstddef>
#include <memory>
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
  std::size_t bytes;  ///< What destroying it frees.
  bool borrowed = false;
  bool read_only = false;
};

/// A compiled kernel. Destroying it frees the code.
class Code {
 public:
  virtual ~Code() = default;
  [[nodiscard]] virtual std::size_t bytes() const = 0;
};

/// Texts that show how a kernel was compiled, each with its file extension.
using Listings = std::vector<std::pair<std::string, std::string>>;

/// One launch on its way through `schedule`, `load` and `run`. Everything that can fail happens
/// before `run`. The object is reused, so that a warm launch allocates nothing.
class Launch {
 public:
  virtual ~Launch() = default;

  /// Chooses the loops. Both arguments must stay as they are until `clear`.
  virtual void schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) = 0;
  /// Appends everything but the Kernel that `compile` depends on.
  virtual void append_key(std::string& key) const = 0;
  [[nodiscard]] virtual std::string describe() const = 0;
  [[nodiscard]] virtual std::shared_ptr<const Code> compile(Listings* listings) const = 0;

  /// Takes the code for this key, and gets whatever scratch memory it needs.
  virtual void load(std::shared_ptr<const Code> code) = 0;
  virtual void run(ir::IndexFault& fault) = 0;
  /// Lets go of the code and the scratch memory.
  virtual void clear() noexcept = 0;
};

/// Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::shared_ptr<Buffer> allocate(std::size_t bytes) = 0;
  virtual void copy_from_host(std::byte* destination, const void* source, std::size_t bytes) = 0;
  virtual void copy_to_host(void* destination, const std::byte* source, std::size_t bytes) = 0;
  [[nodiscard]] virtual std::size_t pool_bytes() const = 0;
  virtual void trim() = 0;

  [[nodiscard]] virtual std::unique_ptr<Launch> make_launch() = 0;
};

}  // namespace kfuse::jit
