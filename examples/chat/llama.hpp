#pragma once

#include "examples/chat/checkpoint.hpp"

#include <optional>

namespace chat {

/// A model of Llama's design. Its weights stay as the file has them, and all else is float32.
class Llama {
 public:
  /// With `rounds_activations`, what a prompt multiplies by quantised weights is rounded to 8 bits.
  Llama(const kfuse::Engine& engine, const Checkpoint& model, bool rounds_activations);

  /// Room for the keys and values of so many tokens.
  [[nodiscard]] Tensor make_cache(std::int64_t length) const;
  /// Writes the tokens' keys and values into the cache at their positions, and gives the logits
  /// that follow each of the `last` ones. They attend to the cache's first `span`, or without one
  /// to each other.
  [[nodiscard]] Tensor forward(const Tensor& tokens, const Tensor& positions, const Tensor& cache,
                               std::optional<kfuse::Size> span, std::int64_t last = 1) const;

 private:
  [[nodiscard]] Tensor linear(Tensor x, const Matrix& weight) const;

  kfuse::Engine engine_;
  const Checkpoint& model_;
  bool rounds_activations_;
  Tensor
      frequencies_;  // Of the rotary embedding: [2, head width / 2], and negative in the first row.
};

}  // namespace chat
