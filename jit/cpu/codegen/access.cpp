#include "jit/cpu/codegen/access.hpp"

namespace kfuse::jit::cpu {
namespace {

Val reversed(Val x) {
  return x.builder->shuffle(x, x, x.type.lanes, [&](unsigned i) { return x.type.lanes - 1 - i; });
}

/// Each lane's distance from position 0.
Val lane_offsets(const Stream& stream, const Lanes& lanes) {
  Builder& builder = *stream.base.builder;
  return builder.splat(lanes.first * stream.stride, lanes.width) +
         builder.iota({Kind::i64, lanes.width}) * builder.splat(stream.stride, lanes.width);
}

Val zeros(Builder& builder, Type type) { return Val{&builder, nullptr, type}.like(0); }

/// A guard's mask is mostly all or nothing, and testing for that pays: a masked-off load that
/// points at an unmapped page costs a hundred cycles. A tail's mask is tested only where LLVM would
/// otherwise test lane after lane.
Val load_consecutive(Type type, Val address, Val mask, bool guarded) {
  Builder& builder = *address.builder;
  const Isa isa = builder.target.isa;
  const bool native =
      builder.target.has_fast_masks() || (isa == Isa::avx2 && type.element_bytes() >= 4);
  if (!mask || (native && !guarded)) return builder.load(type, address, mask);
  const auto whole = [&] { return Vals{builder.load(type, address)}; };
  const auto some = [&] { return Vals{builder.load(type, address, mask)}; };
  const auto none = [&] { return Vals{zeros(builder, type)}; };
  const Val bits = builder.bits_of(mask);
  const Val is_whole = equal(bits, (std::uint64_t{2} << (type.lanes - 1)) - 1);
  return builder.branch(is_whole, whole,
                        [&] { return builder.branch(equal(bits, 0), none, some); })[0];
}

/// Stores the first `count` lanes, in one piece for each bit of `count`.
void store_leading(Val value, Val address, Val count) {
  Builder& builder = *value.builder;
  const auto in_pieces = [&] {
    Vals rest = {value, address};
    for (unsigned piece = value.type.lanes / 2; piece > 0; piece /= 2) {
      const Val low = part_of(rest[0], 0, piece);
      const auto take = [&] {
        builder.store(low, rest[1]);
        return Vals{part_of(rest[0], piece, piece), rest[1] + piece * value.type.element_bytes()};
      };
      rest = builder.branch(not_equal(count & piece, 0), take, [&] { return Vals{low, rest[1]}; });
    }
    return Vals{};
  };
  builder.branch(count < value.type.lanes, in_pieces, [&] {
    builder.store(value, address);
    return Vals{};
  });
}

}  // namespace

// Each round swaps one bit of the row number with the same bit of the lane number.
Vals transposed(Vals rows) {
  Builder& builder = *rows[0].builder;
  const auto width = static_cast<unsigned>(rows.size());
  for (unsigned bit = width / 2; bit > 0; bit /= 2) {
    for (unsigned low = 0; low < width; ++low) {
      if ((low & bit) != 0) continue;
      const Val a = rows[low];
      const Val b = rows[low | bit];
      rows[low] = builder.shuffle(a, b, width,
                                  [&](unsigned i) { return (i & bit) != 0 ? width + i - bit : i; });
      rows[low | bit] = builder.shuffle(
          a, b, width, [&](unsigned i) { return (i & bit) != 0 ? width + i : i + bit; });
    }
  }
  return rows;
}

Vals lane_addresses(const Stream& stream, const Lanes& lanes) {
  Vals addresses = {stream.base + lanes.first * stream.stride};
  for (unsigned i = 1; i < lanes.width; ++i) {
    const Val step = lanes.count ? select(lanes.count > i, stream.stride, 0) : stream.stride;
    addresses.push_back(addresses.back() + step);
  }
  return addresses;
}

Val emit_load(const Stream& stream, Kind kind, const Lanes& lanes, Val offsets, Val guard) {
  Builder& builder = *stream.base.builder;
  const Type type{kind, lanes.width};
  const std::int64_t size = type.element_bytes();
  const bool gathers = offsets && offsets.type.lanes > 0;
  const Val base = offsets && !gathers ? stream.base + offsets * size : stream.base;
  if (guard && guard.type.lanes == 0) {
    const auto load = [&] { return Vals{emit_load(stream, kind, lanes, offsets, {})}; };
    return builder.branch(guard, load, [&] { return Vals{zeros(builder, type)}; })[0];
  }
  if (stream.walk == Walk::uniform && !gathers && !guard)
    return builder.splat(builder.load({kind}, base), lanes.width);
  Val mask = lanes.mask;
  if (guard) mask = mask ? mask & guard : guard;
  if (gathers)
    return builder.load(type, base + (lane_offsets(stream, lanes) + offsets * size), mask);
  if (stream.walk == Walk::contiguous)
    return load_consecutive(type, base + lanes.first * size, mask, bool(guard));
  if (stream.walk == Walk::reversed) {
    const Val last = base + (lanes.first + (lanes.width - 1)) * -size;
    return reversed(load_consecutive(type, last, mask ? reversed(mask) : mask, bool(guard)));
  }
  if (guard) return builder.load(type, base + lane_offsets(stream, lanes), mask);
  // Scalar addresses are cheaper than a vector of them that is taken apart again.
  Val result = zeros(builder, type);
  for (unsigned i = 0; const Val& address : lane_addresses({base, stream.stride}, lanes))
    result = builder.insert(result, builder.load({kind}, address), i++);
  return result;
}

void emit_store(const Stream& stream, Val value, const Lanes& lanes, StoreMode mode) {
  Builder& builder = *value.builder;
  if (stream.walk == Walk::uniform) return builder.store(builder.extract(value, 0), stream.base);
  if (stream.walk == Walk::contiguous) {
    const Val address = stream.base + lanes.first * value.type.element_bytes();
    if (!lanes.mask) return builder.store(value, address, {}, mode);
    if (builder.target.has_fast_masks()) return builder.store(value, address, lanes.mask);
    return store_leading(value, address, lanes.count);
  }
  // Backwards, so that the last lane that exists overwrites those that do not.
  const Vals addresses = lane_addresses(stream, lanes);
  for (unsigned i = lanes.width; i-- > 0;) builder.store(builder.extract(value, i), addresses[i]);
}

Val emit_index(const Stream& stream, const Lanes& lanes) {
  const Val base = stream.base.builder->splat(stream.base, lanes.width);
  if (stream.walk == Walk::uniform) return base;
  const Val stride = stream.walk == Walk::contiguous ? stream.base.like(1) : stream.stride;
  return base + lane_offsets({stream.base, stride, stream.walk}, lanes);
}

}  // namespace kfuse::jit::cpu
