#pragma once

// Three models, and an optimizer, on the library of autograd.hpp.

#include "examples/train/autograd.hpp"

namespace train {

struct Model {
  std::vector<Var> parameters;
  /// From a batch to its logits, a row for each label.
  std::function<Var(const Tensor&)> logits;
};

/// It takes [batch, widths.front()].
Model make_mlp(const kfuse::Engine& engine, const std::vector<std::int64_t>& widths);
/// It takes [batch, side, side, 1].
Model make_cnn(const kfuse::Engine& engine, std::int64_t side, std::int64_t classes);

struct TransformerSizes {
  std::int64_t vocabulary;
  std::int64_t positions = 64;
  std::int64_t width = 64;
  std::int64_t heads = 4;
  std::int64_t layers = 2;
};
/// It takes tokens of [batch, positions], and each predicts the next.
Model make_transformer(const kfuse::Engine& engine, const TransformerSizes& sizes);

enum class Update : std::uint8_t {
  in_place,   ///< With `eval_into`.
  rebinding,  ///< As in `w = w - step`.
};

class Adam {
 public:
  Adam(const std::vector<Var>& parameters, double rate, Update update);

  /// Uses up the gradients that `backward` has left.
  void step();

 private:
  struct Slot {
    Var parameter;
    Tensor mean;
    Tensor mean_square;
  };

  std::vector<Slot> slots_;
  double rate_;
  Update update_;
  int steps_ = 0;
};

}  // namespace train
