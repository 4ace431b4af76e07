#pragma once

// Each public op starts with `if (capturing()) return capture(itself, its, arguments);`.

#include "runtime/program/tape.hpp"

#include <functional>
#include <tuple>
#include <unordered_map>

namespace kfuse::runtime {

/// Writes a tape while it lives, from what this thread calls.
class Capture {
 public:
  explicit Capture(Tape& tape) : tape_(tape), outer_(std::exchange(active, this)) {}
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() { active = outer_; }

  /// Gives a value the next place in the frame.
  void define(const Tensor& tensor);
  void define(Size& size);
  void define(const std::vector<Tensor>& tensors);
  /// Tapes an `eval_into`.
  void write(std::span<const Assignment> assignments);
  void finish(const std::vector<Tensor>& results);

  template <class Function, class... Args>
  auto record(Function function, const Args&... args) {
    auto result = [&] {
      const Pause pause;
      return function(args...);
    }();
    tape_.steps.push_back({[function, loads = std::tuple(loader(args)...)](Frame& frame) {
      frame.add(std::apply([&](const auto&... load) { return function(load(frame)...); }, loads));
    }});
    define(result);
    return result;
  }

  /// What an op calls for itself is not taped.
  struct Pause {
    Pause() = default;
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() { active = paused; }

    Capture* paused = std::exchange(active, nullptr);
  };

  static inline thread_local Capture* active = nullptr;

 private:
  template <class T>
  using Loader = std::function<T(const Frame&)>;

  // Each gives what makes that argument again in a run.
  Loader<Tensor> loader(const Tensor& tensor);
  Loader<Size> loader(const Size& size);
  Loader<Operand> loader(const Operand& operand);
  Loader<ExternalInput> loader(const ExternalInput& input);
  Loader<sized::Slice> loader(const sized::Slice& slice);
  Loader<sized::Output> loader(const sized::Output& output);

  template <class T>
  Loader<T> loader(const T& constant) {
    return [constant](const Frame&) { return constant; };
  }

  template <class T>
  Loader<std::optional<T>> loader(const std::optional<T>& maybe) {
    if (!maybe) return [](const Frame&) { return std::optional<T>(); };
    return [load = loader(*maybe)](const Frame& frame) { return std::optional<T>(load(frame)); };
  }

  template <class T>
  Loader<std::vector<T>> loader(const std::vector<T>& items) {
    std::vector<Loader<T>> loads;
    loads.reserve(items.size());
    for (const T& item : items) loads.push_back(loader(item));
    return [loads = std::move(loads)](const Frame& frame) {
      std::vector<T> made;
      made.reserve(loads.size());
      for (const Loader<T>& load : loads) made.push_back(load(frame));
      return made;
    };
  }

  /// The input that a write to the node would reach, if any. Throws if it would reach a constant.
  [[nodiscard]] std::optional<std::size_t> input_under(const Node& destination) const;
  [[nodiscard]] std::optional<std::size_t> input_at(const Node& node) const;

  Tape& tape_;
  Capture* outer_;
  profiling::LabelScope no_label_{""};  // Those around a capture are not those around its runs.
  std::unordered_map<std::uint64_t, std::size_t> tensor_places_;  // By the node's serial.
  std::unordered_map<std::uint64_t, std::size_t> size_places_;
  std::unordered_map<std::uint64_t, std::size_t> input_places_;
  std::unordered_map<const Node*, std::size_t> constant_places_;
  std::vector<std::size_t> last_read_;  // For each tensor, a step.
};

inline bool capturing() { return Capture::active != nullptr; }

template <class Function, class... Args>
auto capture(Function function, const Args&... args) {
  return Capture::active->record(function, args...);
}

}  // namespace kfuse::runtime
