// Trains a small transformer to predict the next character of a text, on the default config.

#include "examples/common/command.hpp"
#include "examples/train/models.hpp"

#include <fmt/format.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>
#include <set>

namespace {

using example::UsageError;
using kfuse::Tensor;
using Tokens = std::vector<std::int64_t>;

constexpr const char* usage = R"(usage: kfuse_train --text PATH [OPTIONS]

Trains a transformer on a text, a character at a time. It prints the loss, a sample and the stats.

  --text PATH    a file, or a folder whose .md and .txt files are joined
  --steps N      how many batches to learn from (default 600)
  --off          turn fusion off
  --rebind       update with w = w - step, and not in place
  --profile      say where the time went
)";

constexpr std::int64_t batch_size = 16;
constexpr int reports = 10;
constexpr int sampled_characters = 300;
constexpr double temperature = 0.7;

struct Options {
  std::filesystem::path text;
  int steps = 600;
  bool fuses = true;
  train::Update update = train::Update::in_place;
  bool profiles = false;
};

Options parse(std::span<char*> args) {
  Options options;
  for (std::size_t i = 0; i < args.size(); ++i) {
    const std::string name = args[i];
    const auto value = [&]() -> std::string {
      if (++i == args.size()) throw UsageError(name + " needs a value");
      return args[i];
    };
    if (name == "--text") {
      options.text = value();
    } else if (name == "--steps") {
      options.steps = example::parse_number<int>(value(), "a count of steps");
    } else if (name == "--off") {
      options.fuses = false;
    } else if (name == "--rebind") {
      options.update = train::Update::rebinding;
    } else if (name == "--profile") {
      options.profiles = true;
    } else {
      throw UsageError(fmt::format("\"{}\" is not an option", name));
    }
  }
  if (options.text.empty()) throw UsageError("--text is missing");
  if (options.steps == 0) throw UsageError("--steps must be 1 or more");
  return options;
}

std::string read_text(const std::filesystem::path& path) {
  std::set<std::filesystem::path> files = {path};
  if (is_directory(path)) {
    files.clear();
    for (const auto& entry : std::filesystem::directory_iterator(path)) {
      const std::filesystem::path& file = entry.path();
      if (entry.is_regular_file() && (file.extension() == ".md" || file.extension() == ".txt"))
        files.insert(file);
    }
    if (files.empty())
      throw std::runtime_error(fmt::format("{} has no .md or .txt file", path.string()));
  }
  std::string text;
  for (const std::filesystem::path& file : files) {
    std::ifstream in(file, std::ios::binary);
    if (!in) throw std::runtime_error(fmt::format("cannot read {}", file.string()));
    text.append(std::istreambuf_iterator<char>(in), {});
  }
  return text;
}

/// A text as positions in its own alphabet of bytes.
struct Corpus {
  explicit Corpus(const std::string& text) {
    const std::set<char> seen(text.begin(), text.end());
    alphabet.assign(seen.begin(), seen.end());
    tokens.reserve(text.size());
    for (const char each : text) tokens.push_back(static_cast<std::int64_t>(alphabet.find(each)));
  }

  std::string alphabet;
  Tokens tokens;
};

train::TransformerSizes sizes_for(const Corpus& corpus) {
  const train::TransformerSizes sizes{std::ssize(corpus.alphabet)};
  if (std::ssize(corpus.tokens) > sizes.positions) return sizes;
  throw std::runtime_error(fmt::format("the text has {} bytes, and training takes more than {}",
                                       corpus.tokens.size(), sizes.positions));
}

class Trainer {
 public:
  Trainer(const kfuse::Engine& engine, const Corpus& corpus, train::Update update)
      : engine_(engine),
        corpus_(corpus),
        sizes_(sizes_for(corpus)),
        model_(train::make_transformer(engine, sizes_)),
        adam_(model_.parameters, 4e-3, update) {}

  /// Gives the loss, in nats for a character.
  float step() {
    Tokens inputs;
    Tokens labels;
    for (std::int64_t row = 0; row < batch_size; ++row) {
      const auto start = corpus_.tokens.begin() + random_start();
      inputs.insert(inputs.end(), start, start + sizes_.positions);
      labels.insert(labels.end(), start + 1, start + 1 + sizes_.positions);
    }
    std::optional<kfuse::Label> label(std::in_place, "forward");
    const train::Var loss = cross_entropy(logits_of(inputs), engine_.tensor(labels));
    const auto value = loss.value().item<float>();
    label.emplace("backward");
    loss.backward();
    label.emplace("update");
    adam_.step();
    return value;
  }

  /// Goes on from a random place in the text.
  std::string sample() {
    const auto start = corpus_.tokens.begin() + random_start();
    Tokens window(start, start + sizes_.positions);
    std::string text;
    for (int i = 0; i < sampled_characters; ++i) {
      const Tensor last = slice(logits_of(window).value(), {{.start = -1}});
      const std::vector<float> shares = softmax(last / temperature).to_vector<float>();
      window.erase(window.begin());
      window.push_back(std::discrete_distribution(shares.begin(), shares.end())(random_));
      text += corpus_.alphabet[static_cast<std::size_t>(window.back())];
    }
    return text;
  }

 private:
  std::int64_t random_start() {
    const std::int64_t last = std::ssize(corpus_.tokens) - sizes_.positions - 1;
    return std::uniform_int_distribution<std::int64_t>(0, last)(random_);
  }

  [[nodiscard]] train::Var logits_of(const Tokens& tokens) const {
    return model_.logits(reshape(engine_.tensor(tokens), {-1, sizes_.positions}));
  }

  kfuse::Engine engine_;
  const Corpus& corpus_;
  train::TransformerSizes sizes_;
  train::Model model_;
  train::Adam adam_;
  std::mt19937 random_;  // NOLINT(bugprone-random-generator-seed): every run is the same.
};

void run(std::span<char*> args) {
  const Options options = parse(args);
  const Corpus corpus(read_text(options.text));
  const kfuse::Engine engine(kfuse::FusionConfig{}.with_enabled(options.fuses));
  Trainer trainer(engine, corpus, options.update);
  fmt::print("{} characters, of {} kinds\n", corpus.tokens.size(), corpus.alphabet.size());

  const kfuse::Profiler profiler(engine);
  if (options.profiles) profiler.start();
  kfuse::FusionStatsSnapshot before_last_step;
  auto reported = std::pair(0, std::chrono::steady_clock::now());
  for (int step = 1; step <= options.steps; ++step) {
    before_last_step = engine.stats();
    const float loss = trainer.step();
    if (step > 1 && step < options.steps && step % std::max(options.steps / reports, 1) != 0)
      continue;
    const auto [since, then] = std::exchange(reported, {step, std::chrono::steady_clock::now()});
    const std::chrono::duration<double, std::milli> taken = reported.second - then;
    fmt::print("step {:5}  loss {:.4f}  {:7.2f} ms a step\n", step, loss,
               taken.count() / (step - since));
  }
  profiler.stop();
  fmt::print("\nThe last step:\n{}\n", (engine.stats() - before_last_step).to_string());
  if (options.profiles) fmt::print("{}\n", profiler.summary());
  fmt::print("A sample:\n{}\n", trainer.sample());
}

}  // namespace

int main(int argc, char** argv) {
  return example::run_command("kfuse_train", usage,
                              std::span(argv, static_cast<std::size_t>(argc)).subspan(1), run);
}
