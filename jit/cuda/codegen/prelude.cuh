// What every generated kernel starts with. It includes no header, so users need none.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

#define KFUSE_INLINE static __device__ __forceinline__

namespace kf {

// All inline PTX is in here. A host compiler that runs this source supplies the first three itself.
#ifdef __CUDA_ARCH__
KFUSE_INLINE float from_float16(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
KFUSE_INLINE u16 to_float16(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
KFUSE_INLINE u32 sm_id() {
  u32 id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}
#endif
#if __CUDA_ARCH__ >= 800
KFUSE_INLINE u16 to_bfloat16(float x) {
  // The scalar form goes to the conversion unit, which is slow and is shared with exp.
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(bits) : "f"(x));
  return bits;
}
KFUSE_INLINE float larger(float a, float b) {
  float x;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(a), "f"(b));
  return x;
}
#else
KFUSE_INLINE u16 to_bfloat16(float x) {
  const u32 bits = __float_as_uint(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#endif

// Dtypes

template <class T> constexpr bool is_float = T(0.5) > T(0) && sizeof(T) > 1;
template <class T> constexpr int bit_count = 8 * sizeof(T);
template <int bytes> struct Unsigned { using Type = u32; };
template <> struct Unsigned<8> { using Type = u64; };
// The type in which arithmetic on a T wraps.
template <class T> struct Wrapping { using Type = typename Unsigned<sizeof(T)>::Type; };
template <> struct Wrapping<float> { using Type = float; };
template <> struct Wrapping<double> { using Type = double; };
template <class T> KFUSE_INLINE typename Wrapping<T>::Type wrapping(T x) { return x; }

template <class T> KFUSE_INLINE T highest() {
  if constexpr (is_float<T>) return __uint_as_float(0x7f800000);
  else return T(-1) > T(0) ? T(-1) : T(~u64(0) >> (65 - bit_count<T>));
}
template <class T> KFUSE_INLINE T lowest() {
  if constexpr (is_float<T>) return -highest<T>();
  else return T(-1) > T(0) ? T(0) : T(~i64(highest<T>()));
}

KFUSE_INLINE float from_bfloat16(u16 bits) { return __uint_as_float(u32(bits) << 16); }

// A float whose last bit is set if anything was lost. Rounding that again, to fewer bits, gives what
// rounding once would have.
KFUSE_INLINE float round_to_odd(double x) {
  const float nearest = x;
  const bool above = fabs(double(nearest)) > fabs(x);
  const bool inexact = above || fabs(double(nearest)) < fabs(x);
  return __uint_as_float((__float_as_uint(nearest) - above) | inexact);
}

template <class To, class From> KFUSE_INLINE To saturate(From x) {
  return x != x ? To(0) : x >= From(highest<To>()) ? highest<To>() : x <= From(lowest<To>()) ? lowest<To>() : To(x);
}

// Elementwise ops

template <class T> KFUSE_INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> KFUSE_INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }

template <class T> KFUSE_INLINE T negative(T a) { return -wrapping(a); }

template <class T> KFUSE_INLINE T magnitude(T a) {
  if constexpr (is_float<T>) return fabs(a);
  else return a < T(0) ? negative(a) : a;
}

// Whether a remainder that took the dividend's sign has to move over to the divisor's.
template <class T> KFUSE_INLINE bool wrong_side(T left, T b) {
  return left != T(0) && (left < T(0)) != (b < T(0));
}

// Dividing by these is undefined for some integers, and a product gives what is wanted.
template <class T> KFUSE_INLINE bool is_awkward(T b) { return b == T(0) || i64(b) == -1; }

template <class T> KFUSE_INLINE T floor_divide(T a, T b) {
  if constexpr (is_float<T>) {
    // Python's steps: floor(a / b) is one too high when the quotient rounds up to an integer.
    if (b == 0) return a / b;
    const T left = fmod(a, b);
    const T quotient = (a - left) / b - T(wrong_side(left, b));
    if (quotient == 0) return copysign(T(0), a / b);
    const T below = floor(quotient);
    return quotient - below > T(0.5) ? below + 1 : below;
  } else {
    return is_awkward(b) ? T(wrapping(a) * wrapping(b)) : T(a / b - wrong_side(T(a % b), b));
  }
}

template <class T> KFUSE_INLINE T remainder_of(T a, T b) {
  T left;
  if constexpr (is_float<T>) {
    left = fmod(a, b);
    if (left == 0) return copysign(T(0), b);
  } else {
    left = is_awkward(b) ? 0 : a % b;
  }
  return wrong_side(left, b) ? T(left + b) : left;
}

template <class T> KFUSE_INLINE T power(T base, T exponent) {
  if constexpr (is_float<T>) {
    return pow(base, exponent);
  } else {
    if (exponent < T(0) && base != 1 && i64(base) != -1) return 0;
    auto result = wrapping(T(1));
    for (auto factor = wrapping(base); exponent != 0; exponent /= 2, factor *= factor) {
      if (exponent % 2 != 0) result *= factor;
    }
    return result;
  }
}

template <class T> KFUSE_INLINE bool shifts_out(T count) { return u64(count) >= bit_count<T>; }
template <class T> KFUSE_INLINE T shift_left(T a, T count) {
  return shifts_out(count) ? 0 : wrapping(a) << count;
}
template <class T> KFUSE_INLINE T shift_right(T a, T count) {
  return shifts_out(count) ? -(a < T(0)) : a >> count;
}

template <class T> KFUSE_INLINE T gelu(T x) { return T(0.5) * x * erfc(x * T(-0.7071067811865476)); }

// a / (1 + exp(x)). For a result that is then rounded to 16 bits the hardware's approximations are
// enough, and the exact ones would take longer than the memory does.
template <bool rough, class T> KFUSE_INLINE T over_one_plus_exp(T a, T x) {
  if constexpr (rough) return __fdividef(a, 1 + __expf(x));
  else return a / (1 + exp(x));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which takes one exp and one division.
template <bool rough, class T> KFUSE_INLINE T gelu_tanh(T x) {
  constexpr double scale = -1.5957691216057308;
  return over_one_plus_exp<rough>(x, x * fma(x * x, T(scale * 0.044715), T(scale)));
}

// Reductions. Each is commutative, signed zeros included, so all of a team get the same bits.

template <class T> KFUSE_INLINE T larger(T a, T b) {
  return is_float<T> && a == T(0) && b == T(0) ? T(a + b) : maximum(a, b);
}

// A thread takes a few values into a T, and those into a Total. For a float sum that is a double,
// so that its error does not grow with the length.
template <class T> struct Sum {
  using Total = T;
  KFUSE_INLINE T identity() { return 0; }
  KFUSE_INLINE T combine(T a, T b) { return wrapping(a) + wrapping(b); }
};
template <> struct Sum<float> {
  using Total = double;
  KFUSE_INLINE float identity() { return 0; }
  template <class T> KFUSE_INLINE T combine(T a, float b) { return a + b; }
};
template <class T> struct Prod {
  using Total = T;
  KFUSE_INLINE T identity() { return 1; }
  KFUSE_INLINE T combine(T a, T b) { return wrapping(a) * wrapping(b); }
};
template <class T> struct Max {
  using Total = T;
  KFUSE_INLINE T identity() { return lowest<T>(); }
  KFUSE_INLINE T combine(T a, T b) { return larger(a, b); }
};
template <class T> struct Min {
  using Total = T;
  KFUSE_INLINE T identity() { return highest<T>(); }
  KFUSE_INLINE T combine(T a, T b) {
    if constexpr (is_float<T>) return -larger(-a, -b);
    else return minimum(a, b);
  }
};

// Over the lanes whose numbers differ only in the bits from `low` up to, but not including, `high`.
template <class Op, class T> KFUSE_INLINE T warp_total(T x, u32 low, u32 high) {
#pragma unroll
  for (u32 bit = 16; bit > 0; bit /= 2) {
    if (bit >= low && bit < high) x = Op::combine(x, T(__shfl_xor_sync(0xffffffff, +x, bit)));
  }
  return x;
}

// Over the block's first `threads` that are a multiple of `across` apart. All threads must call it.
template <class Op, int slots, class T> KFUSE_INLINE T block_total(T x, u32 across, u32 threads) {
  __shared__ T partial[slots];
  const u32 lane = threadIdx.x % 32;
  x = warp_total<Op>(x, across, 32);
  __syncthreads();
  if (threadIdx.x < threads && lane < across) partial[threadIdx.x / 32 * across + lane] = x;
  __syncthreads();
  x = Op::identity();
#pragma unroll
  for (u32 first = 0; first < slots; first += 32) {
    if (first + lane < threads / 32 * across) x = Op::combine(x, partial[first + lane]);
  }
  return warp_total<Op>(x, across, 32);
}

// Memory

template <int bytes> struct alignas(bytes) Bits { u32 words[bytes / 4]; };
template <> struct Bits<2> { u16 word; };
template <> struct Bits<1> { u8 word; };
template <class T, int width> union Chunk {
  Bits<sizeof(T) * width> bits;
  T elements[width];
};

// Each of these moves a chunk's first `count` elements.
template <class T, int width, class Stride>
KFUSE_INLINE void load_each(Chunk<T, width>& to, const T* from, int count, Stride stride) {
#pragma unroll
  for (int e = 0; e < width; ++e) {
    if (e < count) to.elements[e] = from[e * stride];
  }
}
template <class T, int width, class Stride>
KFUSE_INLINE void store_each(const Chunk<T, width>& from, T* to, int count, Stride stride) {
#pragma unroll
  for (int e = 0; e < width; ++e) {
    if (e < count) to[e * stride] = from.elements[e];
  }
}
template <class T, int width> KFUSE_INLINE void load_vector(Chunk<T, width>& to, const T* from, int count) {
  if (count == width) to.bits = *reinterpret_cast<const decltype(to.bits)*>(from);
  else load_each(to, from, count, 1);
}
template <class T, int width> KFUSE_INLINE void store_vector(const Chunk<T, width>& from, T* to, int count) {
  if (count == width) *reinterpret_cast<decltype(from.bits)*>(to) = from.bits;
  else store_each(from, to, count, 1);
}

}  // namespace kf

struct Reciprocal { u32 multiplier, shift; };
struct Fault { i64 raised, index, extent; };
struct WarpSpan { i64 sm, start, end; };

// Takes the last digit off `rest`.
KFUSE_INLINE u32 take_digit(u32& rest, u32 base, Reciprocal reciprocal) {
  const u32 whole = rest;
  rest = (__umulhi(whole, reciprocal.multiplier) + whole) >> reciprocal.shift;
  return whole - rest * base;
}
KFUSE_INLINE u64 take_digit(u64& rest, u64 base, Reciprocal) {
  const u64 whole = rest;
  rest = whole / base;
  return whole - rest * base;
}
