#include "jit/cpu/product/words.hpp"

#include "ir/sweeps.hpp"
#include "ir/types.hpp"

namespace kfuse::jit::cpu {
namespace {

using ir::Op;
using ir::ValueId;

// The further params are shifts, by each of these.
constexpr std::array shifts = {8, 16, 24};

bool fills_registers(const Target& target) {
  return target.lanes * 4 == register_bytes(target.isa);
}

/// The dtype of what the factor loads, if it does no more than widen that.
std::optional<DType> narrow_type(const ir::Piece& factor) {
  const ir::Kernel& kernel = factor.kernel;
  if (kernel[0].op != Op::load || !kernel.accesses[0].plain) return std::nullopt;
  const DType narrow = kernel[0].dtype;
  DType last = narrow;
  for (const ir::Instruction& each : std::span(kernel.body).subspan(1, kernel.body.size() - 2)) {
    const bool widens = size_of(each.dtype) > size_of(last) &&
                        ir::is_float(each.dtype) == ir::is_float(last) &&
                        (ir::is_float(last) || ir::traits(each.dtype).is_signed);
    if (each.op != Op::astype || !widens) return std::nullopt;
    last = each.dtype;
  }
  return narrow;
}

Dot dot_for(DType narrow, DType sums, const Target& target) {
  if (sums == DType::int32 && (narrow == DType::int8 || narrow == DType::uint8))
    return dot_for_bytes(target);
  const bool are_bfloat16 = sums == DType::float32 && narrow == DType::bfloat16;
  return are_bfloat16 && target.has_bfloat16_dots && fills_registers(target) ? Dot::bfloat16
                                                                             : Dot::none;
}

}  // namespace

Dot dot_for_bytes(const Target& target) {
  if (!fills_registers(target)) return Dot::none;
  return target.has_byte_dots ? Dot::bytes : target.isa == Isa::neon ? Dot::none : Dot::pairs;
}

ir::Piece Words::in_words(const ir::Piece& factor, const ir::Arguments& given, std::size_t depth) {
  const DType narrow = factor.kernel[0].dtype;
  const ir::IndexMap& map = given.maps[factor.sources[0]];
  ir::Piece piece;
  ir::Kernel& code = piece.kernel;
  code.param_count = arguments.params.size();
  const auto add = [&](Op op, DType dtype, ValueId a = ir::no_value, ValueId b = ir::no_value) {
    const bool has_access = op == Op::load || op == Op::store;
    code.body.push_back({op,
                         dtype,
                         static_cast<std::uint16_t>(has_access ? code.accesses.size() : 0),
                         {a, b, ir::no_value}});
    if (has_access) code.accesses.push_back({op, dtype});
    return code.size() - 1;
  };
  const auto load = [&](DType dtype, std::int64_t place) {
    piece.sources.push_back(sources_.size());
    sources_.push_back({factor.sources[0], place * map.strides[depth]});
    kernel.accesses.push_back({Op::load, dtype});
    arguments.maps.emplace_back(map).strides[depth] *= per_word(dot);
    return add(Op::load, dtype);
  };
  const auto shifted = [&](Op op, ValueId value, std::int64_t bits) {
    const ValueId count = add(Op::param, code[value].dtype);
    code.body.back().slot =
        static_cast<std::uint16_t>(given.params.size() + static_cast<std::size_t>(bits / 8 - 1));
    return add(op, code[value].dtype, value, count);
  };
  const bool is_together = map.strides[depth] == static_cast<std::int64_t>(size_of(narrow));
  ValueId word = ir::no_value;
  if (is_together && dot != Dot::pairs) word = load(DType::int32, 0);
  const ValueId pair = is_together && dot == Dot::pairs ? load(DType::uint16, 0) : ir::no_value;
  for (std::int64_t i = 0; i < per_word(dot) && (!is_together || dot == Dot::pairs); ++i) {
    ValueId part = ir::no_value;
    if (dot == Dot::pairs) {
      part = is_together ? add(Op::astype, narrow,
                               i == 0 ? pair : shifted(Op::bitwise_right_shift, pair, 8))
                         : load(narrow, i);
      part = add(Op::astype, DType::uint16, part);
    } else {
      part = load(dot == Dot::bytes ? DType::uint8 : DType::uint16, i);
    }
    part = add(Op::astype, DType::int32, part);
    word = i == 0 ? part
                  : add(Op::bitwise_or, DType::int32, word,
                        shifted(Op::bitwise_left_shift, part, 32 / per_word(dot) * i));
  }
  add(Op::store, DType::int32, word);
  ir::summarise_passes(code);
  return piece;
}

bool Words::rewrite(const ir::Kernel& whole, const ir::Arguments& given, const Target& target) {
  const ir::Products& products = *whole.products;
  is_unsigned.clear();
  for (const ir::Piece& factor : products.factors) {
    const std::optional<DType> narrow = narrow_type(factor);
    dot = narrow ? dot_for(*narrow, products.dtype, target) : Dot::none;
    if (dot == Dot::none) return false;
    is_unsigned.push_back(narrow == DType::uint8);
  }
  const auto depth = std::ranges::find(given.domain, true, &ir::Dimension::reduced);
  const bool are_mixed = std::ranges::count(is_unsigned, is_unsigned[0]) < std::ssize(is_unsigned);
  if (std::ranges::count(given.domain, true, &ir::Dimension::reduced) != 1 ||
      depth->extent % per_word(dot) != 0 || (are_mixed && products.terms.size() > 1) ||
      (dot == Dot::bfloat16 && !products.may_contract))
    return false;
  const auto along = static_cast<std::size_t>(depth - given.domain.begin());
  arguments = given;
  arguments.domain[along].extent /= per_word(dot);
  arguments.params.insert(arguments.params.end(), shifts.begin(), shifts.end());
  kernel.accesses = whole.accesses;
  sources_.clear();
  for (std::size_t i = 0; i < given.maps.size(); ++i) sources_.push_back({i});
  auto rewritten = std::make_shared<ir::Products>(products);
  rewritten->epilogue.kernel.param_count = arguments.params.size();
  for (ir::Piece& factor : rewritten->factors) factor = in_words(factor, given, along);
  kernel.products = std::move(rewritten);
  follow(given);
  return true;
}

void Words::follow(const ir::Arguments& given) {
  for (std::size_t d = 0; d < given.domain.size(); ++d) {
    if (!given.domain[d].reduced) arguments.domain[d] = given.domain[d];
  }
  for (std::size_t i = 0; i < sources_.size(); ++i)
    arguments.maps[i].base = given.maps[sources_[i].access].base + sources_[i].offset;
}

}  // namespace kfuse::jit::cpu
