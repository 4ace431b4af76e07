#include "examples/common/command.hpp"
#include "examples/common/files.hpp"
#include "examples/common/vocabulary.hpp"
#include "model.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <span>
#include <sstream>

namespace gpt2 {
namespace {

constexpr const char* usage =
    "usage: kfuse_gpt2 FOLDER TOKEN_ID... [--new-tokens N] [--logits FILE] [--trace FILE]\n"
    "\n"
    "Continues the tokens greedily, with fusion on and off, and prints a profile.\n"
    "  FOLDER          has config.json, vocab.json and model.safetensors of a GPT-2 model\n"
    "  --new-tokens N  how many to generate (default 20)\n"
    "  --logits FILE   also write the logits at each given token, as raw float32\n"
    "  --trace FILE    where the profile's trace goes, for Perfetto (default gpt2-trace.json)\n";

using example::parse_number;
using example::Tokens;
using Milliseconds = std::chrono::duration<double, std::milli>;

struct Options {
  std::filesystem::path folder;
  Tokens prompt;
  std::int64_t new_tokens = 20;
  std::filesystem::path logits;
  std::string trace = "gpt2-trace.json";
};

Options parse_options(std::span<char*> args) {
  Options options;
  for (std::size_t i = 0; i < args.size(); ++i) {
    std::string arg = args[i];
    const bool takes_value = arg == "--new-tokens" || arg == "--logits" || arg == "--trace";
    if (takes_value && ++i == args.size()) throw std::invalid_argument(arg + " needs a value");
    if (arg == "--new-tokens") {
      options.new_tokens = parse_number<std::int64_t>(args[i], "a number of tokens");
    } else if (arg == "--logits") {
      options.logits = args[i];
    } else if (arg == "--trace") {
      options.trace = args[i];
    } else if (options.folder.empty()) {
      options.folder = arg;
    } else {
      // A list pasted from Python works too.
      std::ranges::replace_if(arg, [](char c) { return c == ',' || c == '[' || c == ']'; }, ' ');
      std::istringstream words(arg);
      for (std::string word; words >> word;)
        options.prompt.push_back(parse_number<std::int64_t>(word, "a token id"));
    }
  }
  if (options.prompt.empty()) throw example::UsageError("no token ids were given");
  return options;
}

void check_fits(const Options& options, const Config& config) {
  if (const std::int64_t highest = std::ranges::max(options.prompt); highest >= config.vocabulary) {
    throw std::invalid_argument(
        fmt::format("token id {} is outside the vocabulary of {}", highest, config.vocabulary));
  }
  if (options.new_tokens > config.positions - std::ssize(options.prompt)) {
    throw std::invalid_argument(
        fmt::format("{} given and {} new tokens are more than the model's {} positions",
                    options.prompt.size(), options.new_tokens, config.positions));
  }
}

struct Run {
  Tokens tokens;
  kfuse::FusionStatsSnapshot stats;
  double milliseconds = 0;
};

Run generate(Model& model, const Options& options, bool fusion) {
  engine().set_config(kfuse::FusionConfig{}.with_enabled(fusion));
  engine().reset_stats();
  const auto start = std::chrono::steady_clock::now();
  Tokens tokens = options.prompt;
  for (std::int64_t seen = 0, made = 0; made < options.new_tokens; ++made) {
    const Tokens unseen(tokens.begin() + seen, tokens.end());
    Array last = model.forward(unseen, seen).narrow(0, std::ssize(unseen) - 1, 1);
    seen = std::ssize(tokens);
    tokens.push_back(model.logits(std::move(last)).argmax());
  }
  const Milliseconds total = std::chrono::steady_clock::now() - start;
  return {tokens, engine().stats(), total.count()};
}

void write_logits(Model& model, const Options& options) {
  const std::vector<float> logits = model.logits(model.forward(options.prompt, 0)).values();
  std::ofstream file(options.logits, std::ios::binary);
  file.write(reinterpret_cast<const char*>(logits.data()),
             std::ssize(logits) * std::streamsize{sizeof(float)});
  if (!file.flush()) example::bad_file(options.logits, "cannot be written");
}

void profile(Model& model, const Options& options) {
  const kfuse::Profiler profiler(engine());
  {
    const kfuse::Profiler::Scope scope(profiler);
    generate(model, options, true);
  }
  fmt::print("\nA profile of one more run, with fusion on:\n\n{}", profiler.summary());
  profiler.save_trace(options.trace);
  fmt::print("Its trace is in {}. Open it at https://ui.perfetto.dev\n", options.trace);
}

void run(std::span<char*> args) {
  const Options options = parse_options(args);
  Model model(options.folder);
  const example::Vocabulary vocabulary(options.folder);
  check_fits(options, model.config);
  // The first run compiles. The figures are from the median of five more, taken in turns.
  const std::array first = {generate(model, options, true), generate(model, options, false)};
  std::array<std::vector<Run>, 2> later;
  for (std::size_t turn = 0; turn < 10; ++turn)
    later[turn % 2].push_back(generate(model, options, turn % 2 == 0));

  fmt::print("tokens: {}\ntext: {}\n\n", fmt::join(first[0].tokens, " "),
             vocabulary.text_of(first[0].tokens));
  fmt::print("fusion  launches  time (ms)  first run: compilations  compiling (ms)\n");
  for (std::size_t i = 0; i < 2; ++i) {
    std::ranges::sort(later[i], {}, &Run::milliseconds);
    const Run& median = later[i][2];
    fmt::print("{:<6}{:>10}{:>11.1f}{:>25}{:>16.0f}\n", i == 0 ? "on" : "off",
               median.stats.kernel_launches, median.milliseconds, first[i].stats.compilations,
               static_cast<double>(first[i].stats.compile_nanoseconds) / 1e6);
  }
  if (first[0].tokens != first[1].tokens)
    fmt::print("with fusion off, the tokens were: {}\n", fmt::join(first[1].tokens, " "));
  engine().set_config({});
  if (!options.logits.empty()) write_logits(model, options);
  profile(model, options);
}

}  // namespace
}  // namespace gpt2

int main(int argc, char** argv) {
  return example::run_command("kfuse_gpt2", gpt2::usage, {argv + 1, argv + argc}, gpt2::run);
}
