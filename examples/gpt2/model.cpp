#include "model.hpp"

#include "examples/common/files.hpp"
#include "examples/common/weights.hpp"

#include <cmath>
#include <limits>

namespace gpt2 {
namespace {

Config read_config(const std::filesystem::path& folder) {
  const example::ConfigFile file(folder, {{"model_type", "gpt2"},
                                          {"activation_function", "gelu_new"},
                                          {"scale_attn_weights", true},
                                          {"scale_attn_by_inverse_layer_idx", false},
                                          {"tie_word_embeddings", true}});
  const std::int64_t width = file.size("n_embd");
  if (width % file.size("n_head") != 0)
    example::bad_file(file.path, "has an n_embd that n_head does not divide");
  return {file.size("n_layer"),
          file.size("n_head"),
          width,
          file.has("n_inner") ? file.size("n_inner") : 4 * width,
          file.size("n_positions"),
          file.size("vocab_size"),
          file.number("layer_norm_epsilon", 1e-5)};
}

}  // namespace

Model::Model(const std::filesystem::path& folder) : config(read_config(folder)) {
  const example::Weights weights(folder / "model.safetensors");
  // The names have a prefix if the model was saved with its language-model head.
  const std::string prefix = weights.has("transformer.wte.weight") ? "transformer." : "";
  const auto get = [&](const std::string& name, const Shape& shape) {
    kfuse::Tensor tensor = weights.get(engine(), prefix + name, shape);
    if (tensor.dtype() != kfuse::DType::float32)
      tensor = astype(std::move(tensor), kfuse::DType::float32);
    engine().eval(tensor);
    return Array(std::move(tensor));
  };
  const std::int64_t width = config.width;
  const auto affine = [&](const std::string& name, const Shape& shape) {
    return Affine{get(name + ".weight", shape), get(name + ".bias", {shape.back()})};
  };
  token_embedding_ = get("wte.weight", {config.vocabulary, width});
  position_embedding_ = get("wpe.weight", {config.positions, width});
  final_norm_ = affine("ln_f", {width});
  const Shape cache = {config.heads, config.positions, width / config.heads};
  for (std::int64_t i = 0; i < config.layers; ++i) {
    const std::string h = "h." + std::to_string(i) + ".";
    layers_.push_back({affine(h + "ln_1", {width}), affine(h + "attn.c_attn", {width, 3 * width}),
                       affine(h + "attn.c_proj", {width, width}), affine(h + "ln_2", {width}),
                       affine(h + "mlp.c_fc", {width, config.inner_width}),
                       affine(h + "mlp.c_proj", {config.inner_width, width}), Array::zeros(cache),
                       Array::zeros(cache)});
  }
}

Array Model::linear(Array x, const Affine& affine) {
  return matmul(std::move(x), affine.weight) + affine.bias;
}

Array Model::norm(Array x, const Affine& affine) const {
  return layer_norm(std::move(x), affine.weight, affine.bias, config.eps);
}

Array Model::attend(Layer& layer, Array x, std::int64_t start) const {
  const std::int64_t count = x.extent(0);
  const std::int64_t end = start + count;
  const Array qkv = linear(std::move(x), layer.qkv);
  const auto heads_of = [&](std::int64_t part) {
    return qkv.narrow(1, part * config.width, config.width)
        .reshape({count, config.heads, -1})
        .permute({1, 0, 2});
  };
  const Array queries = heads_of(0);
  std::vector<std::pair<Array, Array>> appended;
  appended.emplace_back(layer.keys.narrow(1, start, count), heads_of(1));
  appended.emplace_back(layer.values.narrow(1, start, count), heads_of(2));
  copy_all(std::move(appended));

  Array scores = matmul(queries, layer.keys.narrow(1, 0, end).permute({0, 2, 1})) *
                 (1 / std::sqrt(queries.extent(2)));
  Array is_later = Array::range(0, end) > Array::range(start, end).reshape({count, 1});
  Array weights = softmax(masked_fill(std::move(scores), std::move(is_later),
                                      -std::numeric_limits<double>::infinity()));
  const Array mixed = matmul(std::move(weights), layer.values.narrow(1, 0, end));
  return linear(mixed.permute({1, 0, 2}).reshape({count, config.width}), layer.attention_out);
}

Array Model::forward(const std::vector<std::int64_t>& tokens, std::int64_t start) {
  Array x = token_embedding_.rows(Array::indices(tokens)) +
            position_embedding_.narrow(0, start, std::ssize(tokens));
  for (Layer& layer : layers_) {
    x = x + attend(layer, norm(x, layer.attention_norm), start);
    x = x + linear(gelu(linear(norm(x, layer.mlp_norm), layer.mlp_in)), layer.mlp_out);
  }
  return norm(std::move(x), final_norm_);
}

Array Model::logits(Array hidden) const {
  return matmul(std::move(hidden), token_embedding_.permute({1, 0}));
}

}  // namespace gpt2
