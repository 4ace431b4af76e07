#pragma once

// Launch arguments as formulas over a graph's extents and numbers. A plan holds the formulas, and
// each launch evaluates them in one pass.

#include "ir/graph.hpp"
#include "ir/numbering.hpp"

#include <compare>
#include <cstdint>
#include <vector>

namespace kfuse::fusion {

using SizeId = std::uint32_t;

struct SizeFormula {
  enum Kind : std::uint8_t { constant, extent, number, add, multiply };

  Kind kind;
  std::int64_t a;
  std::int64_t b;

  bool operator==(const SizeFormula&) const = default;
};

}  // namespace kfuse::fusion

template <>
struct std::hash<kfuse::fusion::SizeFormula> {
  std::size_t operator()(const kfuse::fusion::SizeFormula& formula) const noexcept {
    return (static_cast<std::size_t>(formula.a) * 8191 + static_cast<std::size_t>(formula.b)) * 5 +
           formula.kind;
  }
};

namespace kfuse::fusion {

/// Builds formulas. The same one always gets the same id, so ids can be compared.
class Sizes {
 public:
  static constexpr SizeId zero = 0;
  static constexpr SizeId one = 1;

  Sizes() {
    constant(0);
    constant(1);
  }

  SizeId constant(std::int64_t value) { return table_.number({SizeFormula::constant, value, 0}); }
  SizeId extent(ir::Symbol symbol) {
    return symbol == ir::extent_one ? one : table_.number({SizeFormula::extent, symbol, 0});
  }
  SizeId number(const ir::Node& node, std::size_t index) {
    const auto position = static_cast<std::int64_t>(node.first_number + index);
    return table_.number({SizeFormula::number, position, 0});
  }
  SizeId add(SizeId a, SizeId b) {
    if (a > b) std::swap(a, b);
    return a == zero ? b : table_.number({SizeFormula::add, a, b});
  }
  SizeId multiply(SizeId a, SizeId b) {
    if (a > b) std::swap(a, b);
    if (a == zero) return zero;
    return a == one ? b : table_.number({SizeFormula::multiply, a, b});
  }
  SizeId subtract(SizeId a, SizeId b) { return add(a, multiply(b, constant(-1))); }

  [[nodiscard]] const std::vector<SizeFormula>& formulas() const { return table_.values(); }

 private:
  ir::Numbering<SizeFormula> table_;
};

inline void evaluate(const std::vector<SizeFormula>& formulas, const ir::Graph& graph,
                     std::vector<std::int64_t>& values) {
  values.resize(formulas.size());
  for (std::size_t i = 0; i < formulas.size(); ++i) {
    const auto a = static_cast<std::size_t>(formulas[i].a);
    const auto b = static_cast<std::size_t>(formulas[i].b);
    switch (formulas[i].kind) {
      case SizeFormula::constant: values[i] = formulas[i].a; break;
      case SizeFormula::extent: values[i] = graph.extent(static_cast<ir::Symbol>(a)); break;
      case SizeFormula::number: values[i] = graph.number(a); break;
      case SizeFormula::add: values[i] = values[a] + values[b]; break;
      case SizeFormula::multiply: values[i] = values[a] * values[b]; break;
    }
  }
}

}  // namespace kfuse::fusion
