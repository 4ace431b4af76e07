#pragma once

// A Program is a tape of the public calls that made it. Playing those, rather than the nodes that
// they added, is what makes it right for every size: an extent of 1 broadcasts, one of 0 takes no
// kernel, and a reshape splits differently.

#include "runtime/lazy/handles.hpp"

#include <kfuse/detail/python.hpp>

#include <atomic>
#include <functional>

namespace kfuse::runtime {

/// Makes the tensor that result `index` is written to.
using MakeDestination = std::function<Tensor(std::size_t index, const Shape& shape, DType dtype)>;

/// The values of one playing.
struct Frame {
  std::vector<Tensor> tensors;
  std::vector<Size> sizes;
  std::span<const Tensor> constants;
  std::span<const std::size_t> last_reads = {};  ///< Of the step that is running.

  void add(Tensor tensor) { tensors.push_back(std::move(tensor)); }
  void add(Size size) { sizes.push_back(size); }
  void add(std::vector<Tensor> several) {
    for (Tensor& tensor : several) add(std::move(tensor));
  }
  void drop_last_reads() {
    for (const std::size_t place : last_reads) {
      if (place < tensors.size()) tensors[place] = {};
    }
  }
};

struct Tape {
  struct Step {
    std::function<void(Frame&)> run;
    std::vector<std::size_t> last_reads;  ///< Tensors to let go of, so that they do not look held.
    profiling::LabelPath label = profiling::LabelScope::current();  ///< From inside the capture.
  };
  struct Input {
    DType dtype;
    std::size_t rank;
    bool is_written = false;
  };

  Tape(const Engine& owner, std::size_t sizes);
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  /// Takes its executables out of the cache.
  ~Tape();

  /// Records the ops in this thread's context, and gives the lazy results.
  [[nodiscard]] std::vector<Tensor> play(Frame frame) const;
  /// The same, and evaluates them: into what `into` makes, if that is given, and then gives
  /// nothing.
  [[nodiscard]] std::vector<Tensor> run(Frame frame, const MakeDestination* into) const;

  const std::uint64_t id;  ///< Never reused. Its executables' keys start with it.
  const Engine engine;
  const std::size_t size_count;
  std::vector<Input> inputs;
  std::vector<Tensor> constants;
  bool writes_anywhere = false;  ///< The capture could not tell which arguments.
  std::vector<Step> steps;
  std::function<std::vector<Tensor>(const Frame&)> results;

  mutable std::atomic<bool> has_run = false;
  mutable std::atomic<std::uint64_t> latest_sighting = 0;  ///< Guards that had no executable.
  mutable std::atomic<std::uint64_t> traces_since_replay = 0;
};

}  // namespace kfuse::runtime
