#pragma once

// A small language of expression shapes, and a backtracking matcher for it.

#include "ir/graph.hpp"

#include <memory>
#include <optional>
#include <vector>

namespace kfuse::fusion {

struct FormNode;
using Form = std::shared_ptr<const FormNode>;

/// The chain's input: the same value wherever it appears in a form.
Form subject();
/// A rank-0 value.
Form scalar();
Form anything();
/// Operands that are left off the end match anything. Add and multiply match in either order.
Form form_of(ir::Op op, std::vector<Form> operands);
/// Tries each in turn.
Form one_of(std::vector<Form> choices);

/// The ops of the chain that ends at `root`, if it has the form. Casts and the views that restore
/// a reduced axis are seen through. All its reductions must be over the same axes.
std::optional<std::vector<ir::NodeId>> match(const ir::Structure& graph, const Form& form,
                                             ir::NodeId root);

}  // namespace kfuse::fusion
