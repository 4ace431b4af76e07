#pragma once

#include "runtime/lazy/handles.hpp"
#include "runtime/lazy/subgraph.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

namespace kfuse::runtime {

/// Calls `visit(context, targets)` for each context that has some of the tensors still to evaluate.
void for_each_context(const EngineState& engine, std::string_view op,
                      std::span<const Tensor> tensors, const auto& visit) {
  // A few targets, which is the usual case, need no allocation.
  std::array<Target, 8> few{};
  std::vector<Target> many(tensors.size() > few.size() ? tensors.size() : 0);
  std::span<Target> rest = many.empty() ? std::span(few).first(tensors.size()) : std::span(many);
  for (std::size_t i = 0; i < tensors.size(); ++i)
    rest[i] = {&Handles::node(op, tensors[i], engine)};
  const auto is_lazy = [](const Target& target) { return !target.node->in_memory(); };
  rest = {rest.begin(), std::partition(rest.begin(), rest.end(), is_lazy)};
  while (!rest.empty()) {
    ContextState* context = rest.front().node->context;
    const auto others = std::partition(rest.begin(), rest.end(),
                                       [&](const Target& t) { return t.node->context == context; });
    visit(*context, std::span<const Target>(rest.begin(), others));
    rest = {others, rest.end()};
  }
}

}  // namespace kfuse::runtime
