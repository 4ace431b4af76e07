#pragma once

#include "array.hpp"

#include <filesystem>
#include <vector>

namespace gpt2 {

struct Config {
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t width = 0;
  std::int64_t inner_width = 0;
  std::int64_t positions = 0;
  std::int64_t vocabulary = 0;
  double eps = 0;
};

/// GPT-2 with a key-value cache, written against Array alone.
class Model {
 public:
  explicit Model(const std::filesystem::path& folder);

  /// Runs `tokens`, which follow the first `start` that it has seen. Returns [tokens, width].
  Array forward(const std::vector<std::int64_t>& tokens, std::int64_t start);
  /// [tokens, width] to [tokens, vocabulary].
  [[nodiscard]] Array logits(Array hidden) const;

  const Config config;

 private:
  struct Affine {
    Array weight;
    Array bias;
  };

  struct Layer {
    Affine attention_norm;
    Affine qkv;
    Affine attention_out;
    Affine mlp_norm;
    Affine mlp_in;
    Affine mlp_out;
    Array keys;  ///< [heads, positions, head width]
    Array values;
  };

  static Array linear(Array x, const Affine& affine);
  [[nodiscard]] Array norm(Array x, const Affine& affine) const;
  Array attend(Layer& layer, Array x, std::int64_t start) const;

  Array token_embedding_;
  Array position_embedding_;
  std::vector<Layer> layers_;
  Affine final_norm_;
};

}  // namespace gpt2
