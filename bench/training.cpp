// Times the training steps of examples/train on the default config, with fusion off, and as one
// Program whose gradient is kfuse's, in turns. It prints JSON for the race. An argument is a
// regular expression for the names of the cases.

#include "examples/train/models.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <regex>

namespace {

using kfuse::Engine;
using kfuse::Program;
using kfuse::Tensor;
using Tensors = Program::Tensors;
using train::Update;

constexpr double learning_rate = 1e-4;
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

/// As train::Adam, on `as_program`'s state.
void adam_update(Tensors state, std::span<const Tensor> gradients) {
  const std::size_t count = gradients.size();
  const Tensor steps = state.back() + 1;
  const Tensor rate = learning_rate * sqrt(1 - pow(0.99, steps)) / (1 - pow(0.9, steps));
  std::vector<kfuse::Assignment> writes = {{state.back(), steps}};
  for (std::size_t i = 0; i < count; ++i) {
    const Tensor mean = state[count + i] * 0.9 + gradients[i] * 0.1;
    const Tensor mean_square = state[2 * count + i] * 0.99 + gradients[i] * gradients[i] * 0.01;
    writes.emplace_back(state[i], state[i] - mean * rate / (sqrt(mean_square) + 1e-8));
    writes.emplace_back(state[count + i], mean);
    writes.emplace_back(state[2 * count + i], mean_square);
  }
  steps.engine().eval_into(writes);
}

double seconds_a_step(const std::function<float()>& step) {
  using Clock = std::chrono::steady_clock;
  step();  // It wakes the threads.
  const Clock::time_point start = Clock::now();
  for (int count = 1;; ++count) {
    step();
    const std::chrono::duration<double> taken = Clock::now() - start;
    if (taken.count() > turn_seconds) return taken.count() / count;
  }
}

class Trainer {
 public:
  Trainer(const Workload& workload, Update update, const kfuse::FusionConfig& config)
      : engine(config),
        model_(workload.make(engine)),
        adam_(model_.parameters, learning_rate, update) {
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

  /// The same steps with no autograd: the model only records its loss, once.
  [[nodiscard]] std::function<float()> as_program() const {
    Tensors state;  // The weights, their means, and their mean squares.
    for (const train::Var& each : model_.parameters) state.push_back(each.value());
    const std::size_t count = state.size();
    std::vector<std::size_t> weights(count);
    std::iota(weights.begin(), weights.end(), 0);
    const Program derived = value_and_grad(
        Program(engine, state,
                [&](const Tensors& in) {
                  for (std::size_t i = 0; i < count; ++i) model_.parameters[i].value() = in[i];
                  return Tensors{cross_entropy(model_.logits(batch_), labels_).value()};
                }),
        weights);
    for (std::size_t i = 0; i < 2 * count; ++i)
      state.push_back(engine.full(state[i].shape(), 0.0, state[i].dtype()));
    state.push_back(engine.full({}, 0.0, kfuse::DType::float32));  // The count of steps.
    engine.eval(state);
    const Program step(engine, state, [&](const Tensors& in) {
      const Tensors found = derived.record(Tensors(in.begin(), in.begin() + std::ssize(weights)));
      adam_update(in, std::span(found).subspan(1));
      return Tensors{found[0]};
    });
    return [step, state] { return step.run(state)[0].item<float>(); };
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
  const std::array<std::function<float()>, 3> steps = {[&] { return trainers[0].step(); },
                                                       [&] { return trainers[1].step(); },
                                                       Trainer(workload, update, {}).as_program()};
  std::array<kfuse::FusionStatsSnapshot, 2> settled;
  double error = 0;
  for (int step = 0; step < 8; ++step) {
    if (step == 2) settled = {trainers[0].engine.stats(), trainers[1].engine.stats()};
    const double unfused = steps[1]();
    error =
        std::max({std::abs(steps[0]() / unfused - 1), std::abs(steps[2]() / unfused - 1), error});
  }
  const auto since = [&](std::size_t i) { return trainers[i].engine.stats() - settled[i]; };
  nlohmann::ordered_json figures = {
      {"error", error},
      {"arithmetic", static_cast<double>(since(0).flops) / static_cast<double>(since(1).flops)},
      {"late_compilations", since(0).compilations}};
  constexpr std::array names = {"on", "off", "program"};
  std::array<std::array<double, turns>, names.size()> seconds{};
  for (std::size_t turn = 0; turn < turns; ++turn) {
    for (std::size_t i = 0; i < names.size(); ++i) seconds[i][turn] = seconds_a_step(steps[i]);
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    std::ranges::sort(seconds[i]);
    figures[names[i]] = seconds[i][turns / 2];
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
