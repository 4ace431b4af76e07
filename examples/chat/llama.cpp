#include "examples/chat/llama.hpp"

#include "examples/common/files.hpp"
#include "examples/common/weights.hpp"

#include <fmt/format.h>

#include <cmath>

namespace chat {
namespace {

using kfuse::DType;

Tensor linear(Tensor x, const Tensor& weight) {
  return matmul(std::move(x), permute_dims(weight, {1, 0}));
}

double rope_theta(const example::ConfigFile& config) {
  // Newer files have it inside this.
  const nlohmann::json rope = config.values.value("rope_parameters", nlohmann::json::object());
  if (rope.value("rope_type", "default") != "default")
    example::bad_file(config.path, "scales its rotary embedding, which this program cannot");
  return rope.value("rope_theta", config.number("rope_theta", 10'000));
}

}  // namespace

Llama::Llama(const kfuse::Engine& engine, const std::filesystem::path& folder) : engine_(engine) {
  const example::ConfigFile config(folder, {{"model_type", "llama"},
                                            {"hidden_act", "silu"},
                                            {"attention_bias", false},
                                            {"mlp_bias", false},
                                            {"rope_scaling", nullptr}});
  const std::int64_t width = config.size("hidden_size");
  const std::int64_t inner = config.size("intermediate_size");
  const std::int64_t heads = config.size("num_attention_heads");
  most_positions = config.size("max_position_embeddings");
  vocabulary = config.size("vocab_size");
  key_heads_ = config.size("num_key_value_heads");
  head_width_ = config.has("head_dim") ? config.size("head_dim") : width / heads;
  eps_ = config.number("rms_norm_eps", 1e-6);
  const Tensor rates =
      pow(rope_theta(config), engine.arange(0, head_width_, 2, DType::float64) / -head_width_);
  frequencies_ = astype(rates * reshape(engine.arange(-1, 2, 2), {2, 1}), DType::float32);
  engine.eval(frequencies_);

  const example::Weights weights(folder / "model.safetensors");
  embedding_ = weights.get(engine, "model.embed_tokens.weight", {vocabulary, width});
  unembedding_ = config.values.value("tie_word_embeddings", false)
                     ? embedding_
                     : weights.get(engine, "lm_head.weight", {vocabulary, width});
  final_norm_ = weights.get(engine, "model.norm.weight", {width});
  for (std::int64_t i = 0; i < config.size("num_hidden_layers"); ++i) {
    const auto get = [&](const char* name, const kfuse::Shape& shape) {
      return weights.get(engine, fmt::format("model.layers.{}.{}.weight", i, name), shape);
    };
    layers_.push_back(
        {get("input_layernorm", {width}), get("self_attn.q_proj", {heads * head_width_, width}),
         get("self_attn.k_proj", {key_heads_ * head_width_, width}),
         get("self_attn.v_proj", {key_heads_ * head_width_, width}),
         get("self_attn.o_proj", {width, heads * head_width_}),
         get("post_attention_layernorm", {width}), get("mlp.gate_proj", {inner, width}),
         get("mlp.up_proj", {inner, width}), get("mlp.down_proj", {width, inner})});
  }
}

Tensor Llama::make_cache(std::int64_t length) const {
  Tensor cache =
      engine_.full({2 * layers_.size(), length, key_heads_, head_width_}, 0, DType::float32);
  engine_.eval(cache);
  return cache;
}

Tensor Llama::forward(const Tensor& tokens, const Tensor& positions, const Tensor& cache,
                      std::optional<kfuse::Size> span) const {
  const std::int64_t count = tokens.shape()[0];
  const Tensor angles = astype(reshape(positions, {count, 1, 1, 1}), DType::float32) * frequencies_;
  const Tensor cosines = cos(angles);
  const Tensor sines = sin(angles);
  const auto in_heads = [&](Tensor x) { return reshape(std::move(x), {count, -1, head_width_}); };
  const auto rotated = [&](Tensor x) {
    const Tensor halves = reshape(std::move(x), {count, -1, 2, head_width_ / 2});
    return in_heads(halves * cosines + flip(halves, 2) * sines);
  };
  const auto heads_first = [](Tensor x) { return permute_dims(std::move(x), {1, 0, 2}); };
  const auto part_of_cache = [&](std::int64_t part) {
    return squeeze(slice(cache, {{part, part + 1}}), 0);
  };
  const auto seen = [&](std::int64_t part) {
    return heads_first(slice(part_of_cache(part), {{0, span.value_or(count)}}));
  };
  std::optional<Tensor> mask;
  if (span) mask = engine_.arange(0, *span) <= expand_dims(positions, 1);

  Tensor x = astype(take(embedding_, tokens, 0), DType::float32);
  for (std::int64_t part = 0; const Layer& layer : layers_) {
    Tensor h = rms_norm(x, layer.attention_norm, eps_);
    Tensor queries = heads_first(rotated(linear(h, layer.query)));
    std::array keys_and_values = {rotated(linear(h, layer.key)), in_heads(linear(h, layer.value))};
    std::vector<kfuse::Assignment> appended;
    for (Tensor& each : keys_and_values) {
      appended.emplace_back(part_of_cache(part),
                            index_put(part_of_cache(part), positions, std::move(each)));
      ++part;
    }
    engine_.eval_into(appended);
    h = attention(std::move(queries), seen(part - 2), seen(part - 1), mask,
                  span ? kfuse::Causal::no : kfuse::Causal::yes);
    x += linear(reshape(heads_first(std::move(h)), {count, -1}), layer.out);
    h = rms_norm(x, layer.mlp_norm, eps_);
    x += linear(silu(linear(h, layer.gate)) * linear(h, layer.up), layer.down);
  }
  return reshape(linear(rms_norm(slice(std::move(x), {{-1}}), final_norm_, eps_), unembedding_),
                 {-1});
}

}  // namespace chat
