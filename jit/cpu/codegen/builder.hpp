#pragma once

// A thin layer over LLVM's IRBuilder, so that generated code reads like the code it generates, and
// only one file of the generator includes LLVM. No operation here is fast-math.

#include "jit/cpu/target.hpp"

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace llvm {
class Module;
class Value;
}  // namespace llvm

namespace kfuse::jit::cpu {

enum class Kind : std::uint8_t {
  bit,
  u8,
  u16,
  u32,
  u64,
  i8,
  i16,
  i32,
  i64,
  pointer,
  f16,
  f32,
  f64
};

struct Type {
  Kind kind = Kind::i64;
  unsigned lanes = 0;  ///< 0 for a scalar.

  [[nodiscard]] Type of(Kind other) const { return {other, lanes}; }
  [[nodiscard]] bool is_float() const { return kind >= Kind::f16; }
  [[nodiscard]] bool is_signed() const { return kind >= Kind::i8 && kind <= Kind::i64; }
  [[nodiscard]] std::int64_t element_bytes() const;
  /// The integers of the same width.
  [[nodiscard]] Type bits() const;
};

class Builder;

/// A value in the generated function.
struct Val {
  Builder* builder = nullptr;
  llvm::Value* value = nullptr;
  Type type;

  explicit operator bool() const { return value != nullptr; }
  /// A constant of this value's type.
  [[nodiscard]] Val like(double constant) const;
  template <std::integral T>
  [[nodiscard]] Val like(T constant) const;
  [[nodiscard]] Val like(Val other) const { return other; }
};

using Vals = std::vector<Val>;

enum class Binary : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,
  remainder,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  shift_right_unsigned
};
/// All are false for NaN but `not_equal`.
enum class Compare : std::uint8_t { equal, not_equal, less, less_equal, greater, greater_equal };
enum class Intrinsic : std::uint8_t { abs, sqrt, floor, ceil, trunc, round_even, copysign, fma };

/// How a store treats memory.
enum class StoreMode : std::uint8_t { plain, bypass_cache, atomic };

class Builder {
 public:
  /// Starts `void name(const int64_t* frame)`.
  Builder(llvm::Module& module, std::string_view name, const Target& for_target);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  Val frame();
  void finish();

  Val integer(Type type, std::int64_t value);
  Val real(Type type, double value);
  Val index(std::int64_t value) { return integer({}, value); }
  /// 0, 1, 2 and so on.
  Val iota(Type type);

  /// Adding an integer to a pointer moves it by that many bytes.
  Val binary(Binary op, Val a, Val b);
  Val compare(Compare op, Val a, Val b);
  Val intrinsic(Intrinsic op, std::initializer_list<Val> args);
  /// `sums` plus the dot product of each lane of the others. All fill a register. On x86 the
  /// bytes of `a` are unsigned and those of `b` signed. With NEON both are as `are_unsigned` says.
  Val dot(Dot kind, Val sums, Val a, Val b, bool are_unsigned);
  Val negate(Val x);
  Val select(Val condition, Val a, Val b);
  /// By value. A float must be within the range of an integer kind.
  Val convert(Val x, Kind kind);
  Val bitcast(Val x, Type type);
  /// Calls a library function whose result has the type of its first argument.
  Val call(std::string_view symbol, std::span<const Val> args);

  Val splat(Val scalar, unsigned lanes);
  Val extract(Val vector, unsigned lane);
  Val insert(Val vector, Val scalar, unsigned lane);
  /// Lane `i` of the result is lane `from(i)` of `a` and `b` end to end.
  Val shuffle(Val a, Val b, unsigned lanes, const std::function<unsigned(unsigned)>& from);
  /// The floats of `table` that the low four bits of the indices pick. It needs AVX-512.
  Val look_up(Val table, Val indices);
  /// A vector of bits as an integer.
  Val bits_of(Val mask);

  // No alignment is assumed, but for a store that bypasses the cache. A vector of addresses is a
  // gather or a scatter. Masked-off lanes touch no memory, and load as zero.
  Val load(Type type, Val address, Val mask = {});
  void store(Val value, Val address, Val mask = {}, StoreMode mode = StoreMode::plain);
  /// Into the cache of that level, and those beyond it.
  void prefetch(Val address, unsigned level = 1);
  /// The address of a variable on the stack.
  Val local(Type type);
  /// Orders the stores that bypassed the cache before all later ones.
  void store_fence();
  /// Keeps the compiler from moving loads or stores across this point. It is no instruction.
  void compiler_fence();

  using Step = std::function<Vals(const Vals& carried)>;
  using Arm = std::function<Vals()>;
  /// `while (condition(carried)) carried = step(carried)`.
  Vals loop(const Vals& initial, const std::function<Val(const Vals&)>& condition,
            const Step& step);
  /// `for (i = begin; i < end; i += stride) carried = body(i, carried)`.
  Vals count(Val begin, Val end, Val stride, const Vals& initial,
             const std::function<Vals(Val, const Vals&)>& body);
  void count(Val begin, Val end, Val stride, const std::function<void(Val)>& body);
  Vals branch(Val condition, const Arm& then, const Arm& otherwise);
  void when(Val condition, const std::function<void()>& then);

  const Target& target;

 private:
  struct State;
  Val wrap(llvm::Value* value, Type type) { return {this, value, type}; }

  std::unique_ptr<State> state_;
};

inline Val Val::like(double constant) const { return builder->real(type, constant); }

template <std::integral T>
Val Val::like(T constant) const {
  if (type.is_float()) return builder->real(type, static_cast<double>(constant));
  return builder->integer(type.kind == Kind::pointer ? Type{} : type,
                          static_cast<std::int64_t>(constant));
}

// The right operand may be a plain number.
Val operator+(Val a, auto b) { return a.builder->binary(Binary::add, a, a.like(b)); }
Val operator-(Val a, auto b) { return a.builder->binary(Binary::subtract, a, a.like(b)); }
Val operator*(Val a, auto b) { return a.builder->binary(Binary::multiply, a, a.like(b)); }
Val operator/(Val a, auto b) { return a.builder->binary(Binary::divide, a, a.like(b)); }
Val operator%(Val a, auto b) { return a.builder->binary(Binary::remainder, a, a.like(b)); }
Val operator&(Val a, auto b) { return a.builder->binary(Binary::bit_and, a, a.like(b)); }
Val operator|(Val a, auto b) { return a.builder->binary(Binary::bit_or, a, a.like(b)); }
Val operator^(Val a, auto b) { return a.builder->binary(Binary::bit_xor, a, a.like(b)); }
Val operator<<(Val a, auto b) { return a.builder->binary(Binary::shift_left, a, a.like(b)); }
Val operator>>(Val a, auto b) { return a.builder->binary(Binary::shift_right, a, a.like(b)); }
Val shift_unsigned(Val a, auto b) {
  return a.builder->binary(Binary::shift_right_unsigned, a, a.like(b));
}
Val operator<(Val a, auto b) { return a.builder->compare(Compare::less, a, a.like(b)); }
Val operator<=(Val a, auto b) { return a.builder->compare(Compare::less_equal, a, a.like(b)); }
Val operator>(Val a, auto b) { return a.builder->compare(Compare::greater, a, a.like(b)); }
Val operator>=(Val a, auto b) { return a.builder->compare(Compare::greater_equal, a, a.like(b)); }
Val equal(Val a, auto b) { return a.builder->compare(Compare::equal, a, a.like(b)); }
Val not_equal(Val a, auto b) { return a.builder->compare(Compare::not_equal, a, a.like(b)); }
inline Val operator-(Val x) { return x.builder->negate(x); }
inline Val operator~(Val x) { return x ^ -1; }

Val select(Val condition, Val a, auto b) { return a.builder->select(condition, a, a.like(b)); }
inline Val convert(Val x, Kind kind) { return x.builder->convert(x, kind); }
inline Val to_bits(Val x) { return x.builder->bitcast(x, x.type.bits()); }
inline Val from_bits(Val x, Kind kind) { return x.builder->bitcast(x, x.type.of(kind)); }
inline Val is_nan(Val x) { return not_equal(x, x); }
inline Val any_lane(Val mask) { return not_equal(mask.builder->bits_of(mask), 0); }
/// `x`, but no less or no more than `limit`. NaN stays NaN. Each is one instruction on x86.
Val at_least(Val x, auto limit) { return select(x.like(limit) > x, x.like(limit), x); }
Val at_most(Val x, auto limit) { return select(x.like(limit) < x, x.like(limit), x); }

inline Val joined(Val low, Val high) {
  return low.builder->shuffle(low, high, 2 * low.type.lanes, std::identity{});
}
/// Lanes `first` onwards, as a vector of `lanes`.
inline Val part_of(Val x, unsigned first, unsigned lanes) {
  return x.builder->shuffle(x, x, lanes, [&](unsigned i) { return first + i; });
}

}  // namespace kfuse::jit::cpu
