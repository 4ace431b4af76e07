#include "runtime/inplace/assign.hpp"
#include "runtime/ops/define.hpp"

namespace kfuse {
namespace {

/// Gives the destinations as they are afterwards.
std::vector<Tensor> write_all(const Engine& engine, std::vector<Tensor> destinations,
                              std::vector<Tensor> values) {
  if (destinations.size() != values.size()) {
    ir::fail(ErrorCode::invalid_argument, "eval_into: there are {} destinations and {} values",
             destinations.size(), values.size());
  }
  std::vector<Assignment> assignments;
  assignments.reserve(values.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    assignments.emplace_back(destinations[i], std::move(values[i]));
  engine.eval_into(assignments);
  return destinations;
}

const Definition eval_into_op("eval_into", write_all, nullptr, Effect::write,
                              runtime::Announced::no);

}  // namespace

void Engine::eval_into(std::span<const Assignment> assignments) const {
  if (runtime::Capture::announce(assignments)) return;
  const runtime::Capture::Switch unheard;
  runtime::assign(*state_, assignments);
}

}  // namespace kfuse
