#pragma once

// Elements as text, in NumPy's style.

#include <kfuse/dtype.hpp>

#include <span>
#include <string>
#include <vector>

namespace kfuse::runtime {

/// One text for each element of `packed`, all of one width and with their points in line.
std::vector<std::string> number_texts(DType dtype, std::span<const std::byte> packed);

}  // namespace kfuse::runtime
