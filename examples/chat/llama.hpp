#pragma once

#include "examples/chat/checkpoint.hpp"

#include <optional>

namespace chat {

/// A model of Llama's design. Its weights stay as the file has them, and all else is float32.
class Llama {
 public:
  Llama(const kfuse::Engine& engine, const Checkpoint& model);

  /// Room for the keys and values of so many tokens.
  [[nodiscard]] Tensor make_cache(std::int64_t length) const;
  /// Writes the tokens' keys and values into the cache at their positions, and gives the logits
  /// that follow each of the `last` ones. They attend to the cache's first `span`, or without one
  /// to each other.
  [[nodiscard]] Tensor forward(const Tensor& tokens, const Tensor& positions, const Tensor& cache,
                               std::optional<kfuse::Size> span, std::int64_t last = 1) const;

 private:
  kfuse::Engine engine_;
  const Checkpoint& model_;
  Tensor
      frequencies_;  // Of the rotary embedding: [2, head width / 2], and negative in the first row.
};

}  // namespace chat
