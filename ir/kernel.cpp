#include "ir/kernel.hpp"

#include "ir/graph.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

namespace kfuse::ir {
namespace {

/// Whether dimension `a` should lie outside `b`, by a vote of the maps that move along both. A
/// store outweighs all loads: scattered writes cost more than scattered reads.
bool belongs_outside(const Kernel& kernel, const Arguments& arguments, std::size_t a,
                     std::size_t b) {
  if (kernel.is_ordered && arguments.domain[a].reduced && arguments.domain[b].reduced) return false;
  std::int64_t vote = 0;
  for (std::size_t i = 0; i < arguments.maps.size(); ++i) {
    const std::int64_t along_a = std::abs(arguments.maps[i].strides[a]);
    const std::int64_t along_b = std::abs(arguments.maps[i].strides[b]);
    const Op op = kernel.accesses[i].op;
    if (op == Op::index || along_a == 0 || along_b == 0 || along_a == along_b) continue;
    const std::int64_t weight = op == Op::store && !kernel.accesses[i].per_row ? 1024 : 1;
    vote += along_a > along_b ? weight : -weight;
  }
  return vote > 0;
}

}  // namespace

std::string Kernel::key() const {
  std::string bytes;
  append_bytes(bytes, accesses);
  append_bytes(bytes, body);
  return bytes + symbol;
}

std::string Kernel::to_string() const {
  std::string text;
  for (ValueId id = 0; id < size(); ++id) {
    const Instruction& instruction = (*this)[id];
    const Op op = instruction.op;
    text += fmt::format("%{} = {} {}", id, name_of(instruction.dtype), info(op).name);
    if (op == Op::param || instruction.has_access()) {
      text += fmt::format(" #{}", instruction.slot);
    }
    for (const ValueId arg : instruction.operands()) text += fmt::format(" %{}", arg);
    text += '\n';
  }
  return text;
}

void Arguments::simplify(const Kernel& kernel) {
  for (std::size_t next = 1; next < domain.size(); ++next) {
    for (std::size_t d = next; d > 0 && belongs_outside(kernel, *this, d, d - 1); --d) {
      std::swap(domain[d], domain[d - 1]);
      for (IndexMap& map : maps) std::swap(map.strides[d], map.strides[d - 1]);
    }
  }
  std::size_t kept = 0;
  for (std::size_t d = 0; d < domain.size(); ++d) {
    const bool joins = kept > 0 && domain[kept - 1].reduced == domain[d].reduced &&
                       std::ranges::all_of(maps, [&](const IndexMap& map) {
                         return map.strides[kept - 1] == map.strides[d] * domain[d].extent;
                       });
    if (joins) {
      domain[kept - 1].extent *= domain[d].extent;
    } else {
      domain[kept++] = domain[d];
    }
    for (IndexMap& map : maps) map.strides[kept - 1] = map.strides[d];
  }
  domain.resize(kept);
}

void Arguments::drop(std::size_t dimension) {
  const auto place = static_cast<std::ptrdiff_t>(dimension);
  domain.erase(domain.begin() + place);
  for (IndexMap& map : maps) std::shift_left(map.strides.begin() + place, map.strides.end(), 1);
}

}  // namespace kfuse::ir
