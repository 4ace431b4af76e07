#pragma once

// A step in the form that a host's executor is given: the user's ops, with conversions spelled out,
// and with views of memory turned into strides.

#include "fusion/plan.hpp"

#include <kfuse/experimental.hpp>

#include <string>
#include <vector>

namespace kfuse::runtime {

struct StepOps {
  struct Input {
    ir::NodeId memory;
    std::int64_t offset_bytes;
    Strides strides;
  };

  std::vector<experimental::Op> ops;
  std::vector<Input> inputs;  ///< Of the first ops.
  std::vector<int> results;   ///< One for each of the step's outputs.
};

/// The step has kernels, and does not write in place.
StepOps list_ops(const ir::Graph& graph, const fusion::Plan& plan, const fusion::Step& step);

/// Every name that an executor may say it supports.
std::vector<std::string_view> executor_op_names();

/// Why the executor cannot run them, or nothing if it can.
std::string why_unsupported(const experimental::Executor& executor, const StepOps& list);

}  // namespace kfuse::runtime
