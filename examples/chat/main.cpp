#include "examples/chat/llama.hpp"
#include "examples/chat/tokenizer.hpp"
#include "examples/common/command.hpp"
#include "examples/common/files.hpp"

#include <chrono>
#include <cmath>
#include <fstream>

namespace chat {
namespace {

constexpr const char* usage =
    "usage: kfuse_chat --model PATH [OPTION...] PROMPT...\n"
    "\n"
    "Prints a chat model's reply. './run chat PROMPT' downloads SmolLM2-135M-Instruct, and runs "
    "that.\n"
    "  --model PATH     a GGUF file, or a folder with config.json, vocab.json, merges.txt and\n"
    "                   model.safetensors\n"
    "  --quantize NAME  q8_0 or q4_0: quantise a folder's weights first\n"
    "  --exact          do not round a prompt's activations to 8 bits for quantised weights\n"
    "  --new-tokens N   the longest reply (default 256)\n"
    "  --top-k N        draw each token from the likeliest N (default 40; 1 is greedy)\n"
    "  --temperature T  (default 0.3)\n"
    "  --seed N         (default 0)\n"
    "  --repeat N       reply N more times in silence, and give the speed of each\n"
    "  --record FILE    also write the tokens, and the logits before each new one, as JSON\n"
    "  --perplexity FILE  print the perplexity of a text of 512 tokens or more, and no reply\n";

// The part of the cache that is attended to grows by so much, and between those steps they replay.
constexpr std::int64_t span_step = 64;

struct Options {
  std::filesystem::path model;
  int bits = 0;
  bool is_exact = false;
  std::string prompt;
  std::int64_t new_tokens = 256;
  std::int64_t top_k = 40;
  double temperature = 0.3;
  std::int64_t seed = 0;
  std::int64_t repeats = 0;
  std::filesystem::path record;
  std::filesystem::path scored_text;
};

int bits_of(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "q8_0" || name == "q4_0") return name[1] - '0';
  throw example::UsageError(fmt::format("--quantize takes q8_0 or q4_0, not {:?}", name));
}

Options parse_options(std::span<char*> args) {
  Options options;
  const std::map<std::string, std::int64_t*> counts = {{"--new-tokens", &options.new_tokens},
                                                       {"--top-k", &options.top_k},
                                                       {"--seed", &options.seed},
                                                       {"--repeat", &options.repeats}};
  const std::map<std::string, std::filesystem::path*> paths = {
      {"--model", &options.model},
      {"--record", &options.record},
      {"--perplexity", &options.scored_text}};
  for (std::size_t i = 0; i < args.size(); ++i) {
    const std::string arg = args[i];
    if (!arg.starts_with("--") || arg.find(' ') != std::string::npos) {
      options.prompt += (options.prompt.empty() ? "" : " ") + arg;
    } else if (arg == "--exact") {
      options.is_exact = true;
    } else if (++i == args.size()) {
      throw example::UsageError(arg + " needs a value");
    } else if (counts.contains(arg)) {
      *counts.at(arg) = example::parse_number<std::int64_t>(args[i], "a whole number");
    } else if (arg == "--temperature") {
      options.temperature = example::parse_number<double>(args[i], "a temperature");
    } else if (arg == "--quantize") {
      options.bits = bits_of(args[i]);
    } else if (paths.contains(arg)) {
      *paths.at(arg) = args[i];
    } else {
      throw example::UsageError("there is no option " + arg);
    }
  }
  if (options.prompt.empty() && options.scored_text.empty())
    throw example::UsageError("no prompt was given");
  if (options.model.empty()) throw example::UsageError("no model was given");
  if (options.top_k == 0 || options.new_tokens == 0)
    throw example::UsageError("--top-k and --new-tokens must be 1 or more");
  return options;
}

std::int64_t span_for(std::int64_t length) {
  return (length + span_step - 1) / span_step * span_step;
}

class Chat {
 public:
  explicit Chat(const Options& options) : options_(options) {
    std::tie(prompt_, end_of_turn_) = tokenizer_.conversation(options.prompt);
    if (std::ssize(prompt_) >= checkpoint_.most_positions) {
      throw std::invalid_argument(
          fmt::format("the prompt takes {} tokens, and the model has {} positions", prompt_.size(),
                      checkpoint_.most_positions));
    }
  }

  void reply(bool aloud) {
    const std::int64_t given = std::ssize(prompt_);
    const std::int64_t end =
        given + std::min(options_.new_tokens, checkpoint_.most_positions - given);
    const Tensor cache = model_.make_cache(span_for(end));
    const auto key_for = [&](std::int64_t place) {
      return engine_.tensor(Tokens{options_.seed, place});
    };
    if (!step_) {
      const Tensor one = engine_.tensor(Tokens{0});
      step_.emplace(engine_, Tensors{one, engine_.tensor(Tokens{0}), cache, key_for(0)},
                    kfuse::Program::Sizes{span_step}, [&](const Tensors& in, const auto& span) {
                      return sample(model_.forward(in[0], in[1], in[2], span[0]), in[3]);
                    });
    }
    const auto start = Clock::now();
    Tensors next = sample(
        model_.forward(engine_.tensor(prompt_), engine_.arange(0, given), cache, {}), key_for(0));
    engine_.eval(next);
    const auto prompted = Clock::now();
    nlohmann::json record = {{"prompt", prompt_}};
    std::int64_t position = given;
    for (;; ++position) {
      const auto token = next[0].item<std::int64_t>();
      if (token < 0) example::bad_file(options_.model, "is damaged: its logits are not finite");
      if (!options_.record.empty()) {
        record["reply"].push_back(token);
        record["logits"].push_back(next[1].to_vector<float>());
      }
      if (token == end_of_turn_) break;
      if (aloud) fmt::print("{}", tokenizer_.text_of(token));
      std::fflush(stdout);
      if (position + 1 == end) break;
      next = step_->run({next[0], engine_.tensor(Tokens{position}), cache, key_for(position)},
                        {span_for(position + 1)});
    }
    if (aloud) std::puts("");
    std::fflush(stdout);
    fmt::print(
        stderr,
        "prompt: {} tokens in {:.1f} ms; decoding: {} tokens in {:.1f} ms; {} replays so far\n",
        given, Milliseconds(prompted - start).count(), position - given,
        Milliseconds(Clock::now() - prompted).count(), engine_.stats().replays);
    if (!options_.record.empty() && !(std::ofstream(options_.record) << record << std::flush))
      example::bad_file(options_.record, "cannot be written");
  }

  /// As llama.cpp has it: the text is cut into pieces, and the second half of each is predicted.
  [[nodiscard]] double perplexity() const {
    const std::int64_t length = std::min<std::int64_t>(512, checkpoint_.most_positions);
    Tokens all = tokenizer_.start();
    tokenizer_.append(example::MappedFile(options_.scored_text).bytes, all);
    if (std::ssize(all) < length)
      example::bad_file(options_.scored_text,
                        fmt::format("has {} tokens, and needs {}", all.size(), length));
    const Tensor cache = model_.make_cache(length);
    const std::int64_t pieces = std::ssize(all) / length;
    double total = 0;
    for (std::int64_t i = 0; i < pieces; ++i) {
      Tokens piece(all.begin() + i * length, all.begin() + (i + 1) * length);
      std::ranges::copy(tokenizer_.start(), piece.begin());
      const Tensor tokens = engine_.tensor(piece);
      const Tensor logits =
          model_.forward(tokens, engine_.arange(0, length), cache, {}, length / 2);
      const Tensor next = expand_dims(slice(tokens, {{1 - length / 2}}), 1);
      total -= mean(take_along_axis(log_softmax(slice(logits, {{0, -1}})), next)).item<float>();
    }
    return std::exp(total / static_cast<double>(pieces));
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<double, std::milli>;

  /// A token, and the logits. The largest of those, with Gumbel noise, is a draw from their
  /// softmax. The token is -1 if they are not finite.
  [[nodiscard]] Tensors sample(Tensor logits, const Tensor& key) const {
    logits = reshape(std::move(logits), {-1});
    const auto [values, ids] = top_k(logits, std::min(options_.top_k, checkpoint_.vocabulary));
    const Tensor noise = -log(-log(maximum(random_uniform(key, values.shape()), 1e-30)));
    const Tensor drawn = argmax(values + noise * options_.temperature, 0, kfuse::KeepDims::yes);
    return {take(where(isfinite(values), ids, -1), drawn), logits};
  }

  const Options& options_;
  kfuse::Engine engine_;
  Checkpoint checkpoint_ = read_checkpoint(engine_, options_.model, options_.bits);
  Llama model_{engine_, checkpoint_, !options_.is_exact};
  Tokenizer tokenizer_{std::move(checkpoint_.tokenizer)};
  Tokens prompt_;
  std::int64_t end_of_turn_ = 0;
  std::optional<kfuse::Program> step_;
};

void run(std::span<char*> args) {
  const Options options = parse_options(args);
  Chat chat(options);
  if (!options.scored_text.empty()) return fmt::print("perplexity: {:.4f}\n", chat.perplexity());
  for (std::int64_t turn = 0; turn <= options.repeats; ++turn) chat.reply(turn == 0);
}

}  // namespace
}  // namespace chat

int main(int argc, char** argv) {
  return example::run_command("kfuse_chat", chat::usage, {argv + 1, argv + argc}, chat::run);
}
