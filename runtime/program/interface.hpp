#pragma once

#include "ir/function.hpp"

#include <kfuse/engine.hpp>
#include <kfuse/interface.hpp>

namespace kfuse::runtime {

/// Its names are those of positions, such as "input0".
Interface interface_of(const ir::Function& function);
bool has_own_name(const Interface& interface, std::size_t input);
/// Takes the names, the axes, the first values and the notes. Throws if they do not fit.
void take_names(Interface& own, const Interface& given, const Engine& engine);

/// As in C.
bool is_identifier(std::string_view text);

}  // namespace kfuse::runtime
