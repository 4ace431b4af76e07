#pragma once

// Reports on work that is yet to be evaluated.

#include "runtime/exec/report.hpp"
#include "runtime/lazy/engine_state.hpp"

namespace kfuse::runtime {

/// What evaluating the tensors would take from each context.
std::vector<Snapshot> snapshots(const EngineState& engine, std::string_view op,
                                std::span<const Tensor> tensors,
                                std::optional<Device::Kind> planned_for = std::nullopt);

/// Without `on_a_gpu`, each kernel is described for the device that it would run on.
std::string explain(const EngineState& engine, std::span<const Tensor> tensors,
                    std::string (*format)(const Report&), const jit::Describe& on_a_gpu = nullptr);
/// The same for an `eval_into`.
std::string explain(EngineState& engine, std::span<const Assignment> assignments,
                    std::string (*format)(const Report&));

}  // namespace kfuse::runtime
