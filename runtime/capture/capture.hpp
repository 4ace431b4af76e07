#pragma once

// The one way in which the ops that a thread calls are seen. See definition.hpp for the calls.

#include "ir/function.hpp"
#include "runtime/lazy/handles.hpp"

#include <variant>

namespace kfuse::runtime {

/// What an ir::Variable stands for.
using Value = std::variant<Tensor, Size, std::shared_ptr<const ExternalOp>>;

class OpDefinition;

/// One call of an op.
struct OpCall {
  const OpDefinition* op;
  ir::Argument::List arguments = {};  ///< Their ids are places in `operands`.
  std::vector<Value> operands = {};
  std::vector<Value> results = {};
};

/// Hears of each op that this thread calls while it is entered. Captures nest.
class Capture {
 public:
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  /// Tells the captures from the innermost out, as far as the first that is `sealed`. The ops that
  /// one calls meanwhile are heard by those around it.
  static void announce(const OpCall& call);
  /// The same for an `eval_into`. Returns false if no capture has taken it, so that it has to run.
  static bool announce(std::span<const Assignment> assignments);

  /// While it lives, the innermost capture is another, or none. What an op calls for itself is not
  /// heard.
  class Switch {
   public:
    explicit Switch(Capture* to = nullptr) : from(std::exchange(active, to)) {}
    Switch(const Switch&) = delete;
    Switch& operator=(const Switch&) = delete;
    ~Switch() { active = from; }

    Capture* const from;
  };

  static inline thread_local Capture* active = nullptr;

  Capture* const outer = active;
  /// Its tensors have no values, and mean nothing to those around it.
  const bool is_sealed;

 protected:
  explicit Capture(bool sealed) : is_sealed(sealed) {}
  virtual ~Capture() = default;

 private:
  virtual void note(const OpCall& call) = 0;
  virtual void note(std::span<const Assignment> assignments) = 0;
};

inline bool capturing() { return Capture::active != nullptr; }

}  // namespace kfuse::runtime
