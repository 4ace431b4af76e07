#pragma once

// What a model's files hold, whichever format they have.

#include "examples/chat/matrix.hpp"
#include "examples/chat/tokenizer.hpp"

#include <filesystem>

namespace chat {

struct Checkpoint {
  struct Layer {
    Tensor attention_norm;
    Matrix query;
    Matrix key;
    Matrix value;
    Matrix out;
    Tensor mlp_norm;
    Matrix gate;
    Matrix up;
    Matrix down;
  };

  std::int64_t most_positions = 0;
  std::int64_t vocabulary = 0;
  std::int64_t key_heads = 0;
  std::int64_t head_width = 0;
  double eps = 0;
  Tensor rates;                     ///< Of the rotary embedding, for each pair of a head's columns.
  bool rotates_neighbours = false;  ///< If not, each column is paired with one half a head on.
  Matrix embedding;
  Matrix unembedding;
  Tensor final_norm;
  std::vector<Layer> layers;
  Tokenizer::Description tokenizer;
};

/// `path` is a GGUF file, or a folder with safetensors. With `bits`, a folder's matrices are
/// quantised as GGUF's Q8_0 or Q4_0 are.
Checkpoint read_checkpoint(const kfuse::Engine& engine, const std::filesystem::path& path,
                           int bits);

}  // namespace chat
