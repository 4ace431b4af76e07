#include "examples/chat/llama.hpp"

namespace chat {
namespace {

using kfuse::DType;

// With fewer tokens, reading the weights takes longer than multiplying by them.
constexpr std::int64_t least_rounded_tokens = 9;

}  // namespace

Llama::Llama(const kfuse::Engine& engine, const Checkpoint& model, bool rounds_activations)
    : engine_(engine),
      model_(model),
      rounds_activations_(rounds_activations),
      frequencies_(astype(model.rates * reshape(engine.arange(-1, 2, 2), {2, 1}), DType::float32)) {
  engine.eval(frequencies_);
}

Tensor Llama::linear(Tensor x, const Matrix& weight) const {
  if (rounds_activations_ && weight.is_in_steps && x.shape()[0] >= least_rounded_tokens)
    x = dequantize(quantize(std::move(x), 8, Matrix::group));
  return matmul(std::move(x), matrix_transpose(weight.whole()));
}

Tensor Llama::make_cache(std::int64_t length) const {
  Tensor cache = engine_.full(
      {2 * model_.layers.size(), length, model_.key_heads, model_.head_width}, 0, DType::float32);
  engine_.eval(cache);
  return cache;
}

Tensor Llama::forward(const Tensor& tokens, const Tensor& positions, const Tensor& cache,
                      std::optional<kfuse::Size> span, std::int64_t last) const {
  const std::int64_t count = tokens.shape()[0];
  const Tensor angles = astype(reshape(positions, {count, 1, 1, 1}), DType::float32) * frequencies_;
  const Tensor cosines = cos(angles);
  const Tensor sines = sin(angles);
  const auto in_heads = [&](Tensor x) {
    return reshape(std::move(x), {count, -1, model_.head_width});
  };
  const auto rotated = [&](Tensor x) {
    const std::int64_t half = model_.head_width / 2;
    const Tensor halves = model_.rotates_neighbours
                              ? matrix_transpose(reshape(std::move(x), {count, -1, half, 2}))
                              : reshape(std::move(x), {count, -1, 2, half});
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

  Tensor x = astype(model_.embedding.rows(tokens), DType::float32);
  for (std::int64_t part = 0; const Checkpoint::Layer& layer : model_.layers) {
    Tensor h = rms_norm(x, layer.attention_norm, model_.eps);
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
    h = rms_norm(x, layer.mlp_norm, model_.eps);
    x += linear(silu(linear(h, layer.gate)) * linear(h, layer.up), layer.down);
  }
  x = rms_norm(slice(std::move(x), {{-last}}), model_.final_norm, model_.eps);
  return linear(std::move(x), model_.unembedding);
}

}  // namespace chat
