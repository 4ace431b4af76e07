#include "jit/cpu/codegen/sort.hpp"

namespace kfuse::jit::cpu {
namespace {

// Up to this many vectors of keys, comparing all pairs is quicker than the library's sort (Zen 3).
constexpr std::int64_t most_counted_vectors = 12;

/// A key's rank is the number of those that come before it.
void emit_counting(Body& body, Kind kind, const Stream& out, Val count) {
  Builder& builder = body.builder;
  const unsigned width = body.width;
  const Val length = body[word::lanes];
  builder.count(builder.index(0), length, builder.index(width), [&](Val first) {
    const Val keys = body.restore(body.sort_keys, kind, {width, first, {}, {}});
    const auto count_among = [&](Val begin, Val end, Val ranks, const auto& is_before) {
      return builder.count(begin, end, builder.index(1), {ranks}, [&](Val i, const Vals& so_far) {
        const Val key = builder.load({kind}, body.sort_keys + i * Type{kind}.element_bytes());
        return Vals{so_far[0] + convert(is_before(builder.splat(key, width), i), kind)};
      })[0];
    };
    const Val end = at_most(first + width, length);
    Val ranks = keys.like(0);
    ranks = count_among(builder.index(0), first, ranks, [&](Val key, Val) { return key <= keys; });
    ranks = count_among(first, end, ranks, [&](Val key, Val i) {
      const Val is_later = builder.iota(keys.type) > builder.splat(convert(i - first, kind), width);
      return (key < keys) | (equal(key, keys) & is_later);
    });
    ranks = count_among(end, length, ranks, [&](Val key, Val) { return key < keys; });
    // What is not wanted goes to the stack, since no branch on a rank could be predicted.
    const Val nowhere = builder.local({Kind::i64});
    for (unsigned lane = 0; lane < width; ++lane) {
      const Val rank = convert(builder.extract(ranks, lane), Kind::i64);
      const Val is_wanted = (rank < count) & (first + lane < length);
      builder.store(first + lane, select(is_wanted, out.base + rank * out.stride, nowhere));
    }
  });
}

}  // namespace

Val sort_key(Val value, Val descending) {
  Val key = value;
  if (value.type.is_float()) {
    const Val bits = to_bits(value + 0);  // Which makes the two zeros one.
    const Val signs = bits >> (8 * bits.type.element_bytes() - 1);
    key = select(is_nan(value), shift_unsigned(bits.like(-1), 1), bits ^ shift_unsigned(signs, 1));
  } else if (value.type.element_bytes() < 4) {
    key = convert(value, Kind::i32);
  } else if (!value.type.is_signed()) {
    key = value.type.kind == Kind::u32 ? convert(value, Kind::i32) ^ INT32_MIN
                                       : convert(value, Kind::i64) ^ INT64_MIN;
  }
  return select(descending, ~key, key);
}

void emit_sort(Body& body, const Scope& row) {
  Builder& builder = body.builder;
  const ir::Instruction& sort = body.kernel.body.back();
  const bool is_wide = size_of(body.kernel[sort.args[0]].dtype) == 8;
  const Stream out = body.stream(sort.slot, row);
  const Val length = body[word::lanes];
  const Val count = builder.extract(row[sort.args[1]], 0);
  const Val items = body.new_slot(is_wide ? 16 : 8);
  builder.branch(
      length <= most_counted_vectors * body.width,
      [&] {
        emit_counting(body, is_wide ? Kind::i64 : Kind::i32, out, count);
        return Vals{};
      },
      [&] {
        builder.call(is_wide ? "kfuse_sort_wide_row" : "kfuse_sort_row",
                     std::array{count, length, body.sort_keys, items, out.base, out.stride,
                                body[word::stop]});
        return Vals{};
      });
}

}  // namespace kfuse::jit::cpu
