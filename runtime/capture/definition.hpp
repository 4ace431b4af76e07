#pragma once

// An op is defined by its name, a function that checks its operands and records its nodes, and a
// function that passes a gradient back. Capturing it, printing it, reading it from text and playing
// it all follow from the first one's parameters.
//
//     Tensor record_flip(Tensor x, const Axes& axes) { ... }
//     void flip_gradient(Backward& back, const Tensor& x, const Axes& axes) {
//       back.give(x, [&] { return flip(back.g, axes); });
//     }
//     const Definition flip_op("flip", record_flip, flip_gradient, ir::Effect::view);
//
// The public `flip` then calls `flip_op`.

#include "runtime/capture/arguments.hpp"

#include <tuple>

namespace kfuse::runtime {

class Backward;

/// The values of one playing.
struct Frame {
  const Engine& engine;
  std::span<Value> values;
  /// Of the statement that is playing. They are let go of first, so that they do not look held.
  std::span<const ir::Variable> last_reads = {};
};

class OpDefinition : public ir::Signature {
 public:
  using Signature::Signature;

  /// Every Signature is one.
  static const OpDefinition& of(const ir::Signature& signature) {
    return static_cast<const OpDefinition&>(signature);  // NOLINT(*-static-cast-downcast)
  }

  /// Calls the op, and appends its results.
  virtual void play(const ir::Argument::List& arguments, const Frame& frame,
                    std::vector<Value>& results) const = 0;
  virtual void pull_back(const ir::Argument::List& arguments, const Frame& frame,
                         Backward& back) const = 0;

 protected:
  ~OpDefinition() = default;

  void check_count(const ir::Argument::List& arguments, std::size_t count) const;
  /// A result that is one of the operands becomes a tensor of its own, as it may be in other runs.
  static void set_apart(const OpCall& call, Tensor& result);
  static void set_apart(const OpCall& /*call*/, auto& /*result*/) {}

  static void append(std::vector<Value>& results, Value one) { results.push_back(std::move(one)); }
  static void append(std::vector<Value>& results, std::vector<Tensor> several) {
    std::ranges::move(several, std::back_inserter(results));
  }
};

/// For an op that tells the captures what they need by itself.
enum class Announced : bool { no, yes };

/// A parameter that is the Engine comes first, and is no argument.
template <class Result, class... Parameters>
class Definition final : public OpDefinition {
  template <class T>
  using Given = std::conditional_t<std::is_scalar_v<T>, T, const std::remove_cvref_t<T>&>;

 public:
  /// It is written in the public ops, and reads no extent as a plain number. Null if there is none.
  using Gradient = void (*)(Backward&, Given<Parameters>...);

  Definition(std::string_view op, Result (*record)(Parameters...),
             std::type_identity_t<Gradient> gradient, ir::Effect what = ir::Effect::none,
             Announced announced = Announced::yes) noexcept
      : OpDefinition(op, what), record_(record), gradient_(gradient), announced_(announced) {}

  Result operator()(Parameters... given) const {
    if (!capturing() || announced_ == Announced::no) [[likely]]
      return record_(std::forward<Parameters>(given)...);
    OpCall call{this};
    (encode(call, given), ...);
    Result result = [&] {
      const Capture::Switch unheard;
      Result made = record_(std::forward<Parameters>(given)...);
      set_apart(call, made);
      return made;
    }();
    append(call.results, result);
    Capture::announce(call);
    return result;
  }

  void play(const ir::Argument::List& arguments, const Frame& frame,
            std::vector<Value>& results) const override {
    auto given = decode(arguments, frame);
    for (const ir::Variable id : frame.last_reads) frame.values[id] = {};
    append(results, std::apply(*this, std::move(given)));
  }

  void pull_back(const ir::Argument::List& arguments, const Frame& frame,
                 Backward& back) const override {
    if (gradient_ == nullptr) return;
    std::apply([&](const auto&... given) { gradient_(back, given...); }, decode(arguments, frame));
  }

 private:
  template <class T>
  static constexpr bool is_engine = std::is_same_v<std::remove_cvref_t<T>, Engine>;
  template <class T>
  using Decoded = std::conditional_t<is_engine<T>, const Engine&, std::remove_cvref_t<T>>;

  template <class T>
  static void encode(OpCall& call, const T& given) {
    if constexpr (!is_engine<T>) call.arguments.push_back(Encoder(call.operands)(given));
  }

  template <class T>
  Decoded<T> decode_next(const ir::Argument*& next, const Frame& frame) const {
    if constexpr (is_engine<T>) {
      return frame.engine;
    } else {
      return Decoder(name, frame.values).as<Decoded<T>>(*next++);
    }
  }

  [[nodiscard]] auto decode(const ir::Argument::List& arguments, const Frame& frame) const {
    check_count(arguments, (0 + ... + (is_engine<Parameters> ? 0 : 1)));
    const ir::Argument* next = arguments.data();
    return std::tuple<Decoded<Parameters>...>{decode_next<Parameters>(next, frame)...};
  }

  Result (*record_)(Parameters...);
  Gradient gradient_;
  Announced announced_;
};

}  // namespace kfuse::runtime
