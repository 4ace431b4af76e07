#pragma once

// The expressions of race/workloads.py. The tests check how each one fuses, and its values.

#include "bench/plain.hpp"

#include <kfuse/kfuse.hpp>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace kfuse::bench {

using Tensors = std::vector<Tensor>;

/// One input, for a size of rows x columns.
enum class Input : std::uint8_t {
  matrix,
  positive,    ///< A matrix with no element below 0.5.
  transposed,  ///< Columns x rows.
  vector,      ///< One value per column.
  mask,        ///< One per column: 0, and -1e9 in the second half.
  infinite_mask,
};

struct Workload {
  std::string name;
  std::vector<Input> inputs;
  std::function<Tensors(const Tensors&)> record;
  std::function<std::vector<Plain>(const std::vector<Plain>&)> judge;
  DType dtype = DType::float32;
  std::int64_t columns = 1024;
};

/// The eight that are timed at every size.
std::vector<Workload> core_workloads();
/// Awkward shapes, longer chains and other dtypes, which guard against cliffs.
std::vector<Workload> wider_workloads();
std::vector<Workload> all_workloads();

/// Normal random data, evaluated, and the same on every call.
Tensors make_inputs(const Engine& engine, const Workload& workload, std::int64_t rows,
                    std::int64_t columns);

/// Whether a sample of the results is what the judge gives, to within the dtype's precision.
bool is_accurate(const Engine& engine, const Workload& workload, const Tensors& inputs);

}  // namespace kfuse::bench
