// Times the training steps of examples/train on the default config and with fusion off, in turns.
// It prints JSON for the race. An argument is a regular expression for the names of the cases.

#include "examples/train/models.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <regex>

namespace {

using kfuse::Engine;
using kfuse::Tensor;
using train::Update;

constexpr int turns = 15;
constexpr double turn_seconds = 0.05;

struct Workload {
  const char* name;
  train::Model (*make)(const Engine&);
  kfuse::Shape batch;
  std::int64_t classes;
  bool takes_tokens = false;
};

const std::array<Workload, 4> workloads = {{
    {"tiny_mlp",
     [](const Engine& e) { return train::make_mlp(e, {64, 32, 32, 10}); },
     {32, 64},
     10},
    {"mlp",
     [](const Engine& e) { return train::make_mlp(e, {784, 512, 256, 10}); },
     {128, 784},
     10},
    {"cnn", [](const Engine& e) { return train::make_cnn(e, 28, 10); }, {32, 28, 28, 1}, 10},
    {"transformer",
     [](const Engine& e) { return train::make_transformer(e, {96}); },
     {16, 64},
     96,
     true},
}};

class Trainer {
 public:
  Trainer(const Workload& workload, Update update, const kfuse::FusionConfig& config)
      : engine(config), model_(workload.make(engine)), adam_(model_.parameters, 1e-4, update) {
    const auto key = [&](std::int64_t counter) {
      return engine.tensor<std::int64_t>({2, counter});
    };
    const auto draw_classes = [&](std::int64_t counter, const kfuse::Shape& shape) {
      return astype(random_uniform(key(counter), shape) * workload.classes, kfuse::DType::int64);
    };
    batch_ = workload.takes_tokens ? draw_classes(0, workload.batch)
                                   : random_normal(key(0), workload.batch);
    labels_ = draw_classes(1, {workload.takes_tokens ? batch_.size() : workload.batch[0]});
    engine.eval({batch_, labels_});
  }

  /// The loss is read before the backward pass, which is the harder order for a lazy engine.
  float step() {
    const train::Var loss = cross_entropy(model_.logits(batch_), labels_);
    const auto value = loss.value().item<float>();
    loss.backward();
    adam_.step();
    return value;
  }

  double seconds_a_step() {
    using Clock = std::chrono::steady_clock;
    step();  // It wakes the threads.
    const Clock::time_point start = Clock::now();
    for (int count = 1;; ++count) {
      step();
      const std::chrono::duration<double> taken = Clock::now() - start;
      if (taken.count() > turn_seconds) return taken.count() / count;
    }
  }

  Engine engine;

 private:
  train::Model model_;
  train::Adam adam_;
  Tensor batch_;
  Tensor labels_;
};

nlohmann::ordered_json race(const Workload& workload, Update update) {
  std::array trainers = {Trainer(workload, update, {}),
                         Trainer(workload, update, kfuse::FusionConfig::disabled())};
  std::array<kfuse::FusionStatsSnapshot, 2> settled;
  double error = 0;
  for (int step = 0; step < 8; ++step) {
    if (step == 2) settled = {trainers[0].engine.stats(), trainers[1].engine.stats()};
    error = std::max<double>(std::abs(trainers[0].step() / trainers[1].step() - 1), error);
  }
  const auto since = [&](std::size_t i) { return trainers[i].engine.stats() - settled[i]; };
  nlohmann::ordered_json figures = {
      {"error", error},
      {"arithmetic", static_cast<double>(since(0).flops) / static_cast<double>(since(1).flops)},
      {"late_compilations", since(0).compilations}};
  std::array<std::array<double, turns>, 2> seconds{};
  for (std::size_t turn = 0; turn < turns; ++turn) {
    for (std::size_t i = 0; i < 2; ++i) seconds[i][turn] = trainers[i].seconds_a_step();
  }
  for (std::size_t i = 0; i < 2; ++i) {
    std::ranges::sort(seconds[i]);
    figures[i == 0 ? "on" : "off"] = seconds[i][turns / 2];
  }
  return figures;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::regex chosen(argc > 1 ? argv[1] : "");
  auto results = nlohmann::ordered_json::object();
  for (const Workload& workload : workloads) {
    for (const Update update : {Update::in_place, Update::rebinding}) {
      const std::string name = fmt::format("{}_{}", workload.name,
                                           update == Update::in_place ? "in_place" : "rebinding");
      if (std::regex_search(name, chosen)) results[name] = race(workload, update);
    }
  }
  fmt::print("{}\n", results.dump(1));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
