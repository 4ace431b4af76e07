#include "examples/chat/checkpoint.hpp"

#include "examples/chat/gguf.hpp"
#include "examples/common/weights.hpp"

#include <fmt/format.h>

#include <fstream>

namespace chat {
namespace {

using kfuse::DType;

struct Widths {
  std::int64_t model;
  std::int64_t inner;
  std::int64_t heads;
  std::int64_t layers;
};

/// A weight's name in each format.
struct Name {
  const char* in_folder;
  const char* in_gguf;
};
using Source = std::function<Matrix(std::optional<std::int64_t> layer, Name, const kfuse::Shape&)>;

void read_weights(const Source& get, const Widths& widths, bool is_tied, Checkpoint& model) {
  const std::int64_t width = widths.model;
  const std::int64_t queries = widths.heads * model.head_width;
  const std::int64_t keys = model.key_heads * model.head_width;
  const auto gains = [&](std::optional<std::int64_t> layer, Name name) {
    Tensor all = reshape(get(layer, name, {width}).whole(), {width});
    if (!any(all != 0).item<bool>())
      throw std::invalid_argument("the model is damaged or incomplete: a norm's weights are all 0");
    return all;
  };
  const kfuse::Shape tokens = {model.vocabulary, width};
  model.embedding = get({}, {"model.embed_tokens", "token_embd"}, tokens);
  model.unembedding = is_tied ? model.embedding : get({}, {"lm_head", "output"}, tokens);
  model.final_norm = gains({}, {"model.norm", "output_norm"});
  for (std::int64_t i = 0; i < widths.layers; ++i) {
    model.layers.push_back({gains(i, {"input_layernorm", "attn_norm"}),
                            get(i, {"self_attn.q_proj", "attn_q"}, {queries, width}),
                            get(i, {"self_attn.k_proj", "attn_k"}, {keys, width}),
                            get(i, {"self_attn.v_proj", "attn_v"}, {keys, width}),
                            get(i, {"self_attn.o_proj", "attn_output"}, {width, queries}),
                            gains(i, {"post_attention_layernorm", "ffn_norm"}),
                            get(i, {"mlp.gate_proj", "ffn_gate"}, {widths.inner, width}),
                            get(i, {"mlp.up_proj", "ffn_up"}, {widths.inner, width}),
                            get(i, {"mlp.down_proj", "ffn_down"}, {width, widths.inner})});
  }
}

Tensor rotary_rates(const kfuse::Engine& engine, double theta, std::int64_t head_width) {
  return pow(theta, engine.arange(0, head_width, 2, DType::float64) / -head_width);
}

Matrix quantised(const Tensor& weight, int bits) {
  constexpr std::int64_t group = Matrix::group;
  if (bits == 0 || weight.ndim() != 2 || weight.shape()[1] % group != 0) return {{weight}};
  const kfuse::Quantized made = quantize(weight, bits, group, kfuse::Packing::halves);
  const Tensors parts = {made.values, astype(made.scales, DType::float16)};
  weight.engine().eval(parts);
  return {
      parts,
      [bits](const Tensors& some) {
        return kfuse::dequantize({some[0], some[1], std::nullopt, bits, kfuse::Packing::halves});
      },
      true};
}

Tokenizer::Description tokenizer_in(const std::filesystem::path& folder) {
  Tokenizer::Description description{.pieces = example::Vocabulary(folder).pieces};
  std::ifstream file(folder / "merges.txt");
  if (!file) example::bad_file(folder / "merges.txt", "cannot be opened");
  if (file.peek() == '#') file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  for (std::string left, right; file >> left >> right;)
    description.merges.emplace_back(example::bytes_of(left), example::bytes_of(right));
  return description;
}

Checkpoint read_folder(const kfuse::Engine& engine, const std::filesystem::path& folder, int bits) {
  const example::ConfigFile config = example::read_config(folder);
  config.require({{"model_type", "llama"},
                  {"hidden_act", "silu"},
                  {"attention_bias", false},
                  {"mlp_bias", false},
                  {"rope_scaling", nullptr}});
  const Widths widths{config.size("hidden_size"), config.size("intermediate_size"),
                      config.size("num_attention_heads"), config.size("num_hidden_layers")};
  Checkpoint model{.most_positions = config.size("max_position_embeddings"),
                   .vocabulary = config.size("vocab_size"),
                   .key_heads = config.size("num_key_value_heads"),
                   .head_width = config.size("head_dim", widths.model / widths.heads),
                   .eps = config.number("rms_norm_eps", 1e-6)};
  // Newer files have it inside this.
  const nlohmann::json rope = config.values.value("rope_parameters", nlohmann::json::object());
  if (rope.value("rope_type", "default") != "default")
    example::bad_file(config.path, "scales its rotary embedding, which this program cannot");
  model.rates = rotary_rates(engine, rope.value("rope_theta", config.number("rope_theta", 10'000)),
                             model.head_width);
  const example::Weights weights(folder / "model.safetensors");
  const auto get = [&](std::optional<std::int64_t> layer, Name name, const kfuse::Shape& shape) {
    const std::string prefix = layer ? fmt::format("model.layers.{}.", *layer) : "";
    return quantised(weights.get(engine, prefix + name.in_folder + ".weight", shape), bits);
  };
  read_weights(get, widths, config.values.value("tie_word_embeddings", false), model);
  model.tokenizer = tokenizer_in(folder);
  return model;
}

Tokenizer::Description tokenizer_in(const example::ConfigFile& config) {
  constexpr int normal = 1;
  constexpr int byte = 6;
  const std::string kind = config.text("tokenizer.ggml.model");
  if (kind != "gpt2" && kind != "llama")
    example::bad_file(
        config.path,
        fmt::format("has a tokenizer {:?}, and this program has gpt2 and llama", kind));
  Tokenizer::Description made{.words = kind == "gpt2" ? config.text("tokenizer.ggml.pre") : "",
                              .chat_template = config.text("tokenizer.chat_template")};
  const auto tokens = config.list<std::string>("tokenizer.ggml.tokens");
  if (kind == "gpt2") {
    for (const std::string& token : tokens)
      made.pieces.emplace(made.pieces.size(), example::bytes_of(token));
    for (const std::string& pair : config.list<std::string>("tokenizer.ggml.merges")) {
      const std::size_t gap = std::min(pair.find(' ', 1), pair.size() - 1);
      made.merges.emplace_back(example::bytes_of(pair.substr(0, gap)),
                               example::bytes_of(pair.substr(gap + 1)));
    }
    return made;
  }
  const auto scores = config.list<double>("tokenizer.ggml.scores");
  const auto types = config.list<int>("tokenizer.ggml.token_type");
  if (scores.size() != tokens.size() || types.size() != tokens.size())
    example::bad_file(config.path, "is damaged: it needs a score and a type for each token");
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    std::string text = tokens[id];
    for (std::size_t at = 0; (at = text.find("▁", at)) != std::string::npos;)
      text.replace(at, 3, " ");
    if (types[id] == byte && text.size() == 6) {  // As in "<0x0A>".
      text = {static_cast<char>(std::strtol(&text[1], nullptr, 16))};
      made.bytes[static_cast<unsigned char>(text[0])] = static_cast<std::int64_t>(id);
    }
    if (types[id] == normal) made.scores[text] = {scores[id], id};
    made.pieces.emplace(id, std::move(text));
  }
  return made;
}

Checkpoint read_gguf(const kfuse::Engine& engine, const std::filesystem::path& path) {
  const Gguf file(path);
  const example::ConfigFile& config = file.config;
  config.require({{"general.architecture", "llama"},
                  {"llama.expert_count", 0},
                  {"llama.rope.scaling.type", "none"},
                  {"split.count", 1}});
  const Widths widths{config.size("llama.embedding_length"),
                      config.size("llama.feed_forward_length"),
                      config.size("llama.attention.head_count"), config.size("llama.block_count")};
  Checkpoint model{
      .most_positions = config.size("llama.context_length"),
      .key_heads = config.size("llama.attention.head_count_kv", widths.heads),
      .head_width = config.size("llama.attention.key_length", widths.model / widths.heads),
      .eps = config.number("llama.attention.layer_norm_rms_epsilon", 1e-5),
      .rotates_neighbours = true,
      .tokenizer = tokenizer_in(config)};
  config.require({{"llama.rope.dimension_count", model.head_width}});
  if (file.has("blk.0.attn_q.bias"))
    example::bad_file(path, "has biases, which this program lacks");
  if (file.has(fmt::format("blk.{}.attn_norm.weight", widths.layers)))
    example::bad_file(path, "is damaged: it has more layers than its llama.block_count");
  model.vocabulary = std::ssize(model.tokenizer.pieces);
  model.rates =
      rotary_rates(engine, config.number("llama.rope.freq_base", 10'000), model.head_width);
  if (const char* name = "rope_freqs.weight"; file.has(name))
    model.rates /= reshape(file.get(engine, name, {model.head_width / 2}).whole(), {-1});
  const auto get = [&](std::optional<std::int64_t> layer, Name name, const kfuse::Shape& shape) {
    const std::string prefix = layer ? fmt::format("blk.{}.", *layer) : "";
    return file.get(engine, prefix + name.in_gguf + ".weight", shape);
  };
  read_weights(get, widths, !file.has("output.weight"), model);
  return model;
}

}  // namespace

Checkpoint read_checkpoint(const kfuse::Engine& engine, const std::filesystem::path& path,
                           int bits) {
  if (is_directory(path)) return read_folder(engine, path, bits);
  if (bits != 0)
    throw std::invalid_argument(
        "--quantize is for a folder of safetensors, and not for a GGUF file");
  return read_gguf(engine, path);
}

}  // namespace chat
