#pragma once

#include <kfuse/kfuse.hpp>

#include <filesystem>
#include <optional>
#include <vector>

namespace chat {

using kfuse::Tensor;

/// A model of Llama's design. Its weights stay in the file's dtype, and all else is float32.
class Llama {
 public:
  Llama(const kfuse::Engine& engine, const std::filesystem::path& folder);

  /// Room for the keys and values of so many tokens.
  [[nodiscard]] Tensor make_cache(std::int64_t length) const;
  /// Writes the tokens' keys and values into the cache at their positions, and gives the logits
  /// that follow the last. They attend to the cache's first `span`, or without one to each other.
  [[nodiscard]] Tensor forward(const Tensor& tokens, const Tensor& positions, const Tensor& cache,
                               std::optional<kfuse::Size> span) const;

  std::int64_t most_positions = 0;
  std::int64_t vocabulary = 0;

 private:
  struct Layer {
    Tensor attention_norm;
    Tensor query;
    Tensor key;
    Tensor value;
    Tensor out;
    Tensor mlp_norm;
    Tensor gate;
    Tensor up;
    Tensor down;
  };

  kfuse::Engine engine_;
  std::int64_t key_heads_ = 0;
  std::int64_t head_width_ = 0;
  double eps_ = 0;
  Tensor
      frequencies_;  // Of the rotary embedding: [2, head width / 2], and negative in the first row.
  Tensor embedding_;
  Tensor unembedding_;
  Tensor final_norm_;
  std::vector<Layer> layers_;
};

}  // namespace chat
