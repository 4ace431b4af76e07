// Dtypes and elementwise ops. Every generated kernel starts with the files of this folder, and
// includes no header, so users need none.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;

#define KFUSE_INLINE static __device__ __forceinline__

namespace kf {

// All inline PTX is in here.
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
#if __CUDA_ARCH__ >= 900
// It orders no writes: an arrival that did would wait for all that the SM has in flight to memory.
KFUSE_INLINE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;\n\tbarrier.cluster.wait.aligned;" ::: "memory");
}
// The other blocks see this one's shared memory after the next barrier.
KFUSE_INLINE void release_shared_memory() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
#else
  asm volatile("fence.acq_rel.cluster;" ::: "memory");
#endif
}
// The same shared variable in another block of the cluster.
template <class T> KFUSE_INLINE T* in_block(T* own, u32 block) {
  T* other;
  asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(block));
  return other;
}
#endif
#if __CUDA_ARCH__ >= 800
// The scalar forms go to the conversion unit, which is slow and is shared with exp.
KFUSE_INLINE u32 pack_bfloat16(float low, float high) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
KFUSE_INLINE u32 pack_float16(float low, float high) {
  u32 bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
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
KFUSE_INLINE u32 pack_bfloat16(float low, float high) { return to_bfloat16(low) | u32(to_bfloat16(high)) << 16; }
KFUSE_INLINE u32 pack_float16(float low, float high) { return to_float16(low) | u32(to_float16(high)) << 16; }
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
KFUSE_INLINE float round_to_bfloat16(float x) { return __uint_as_float(pack_bfloat16(0, x)); }
KFUSE_INLINE float round_to_float16(float x) { return from_float16(to_float16(x)); }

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

// The first two words of Philox4x32-10.
KFUSE_INLINE i64 philox(u64 seed, u64 counter, u64 position) {
  u32 a = position, b = position >> 32, c = counter, d = counter >> 32, low = seed, high = seed >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round, low += 0x9e3779b9, high += 0xbb67ae85) {
    const u64 first = u64(a) * 0xd2511f53, second = u64(c) * 0xcd9e8d57;
    a = u32(second >> 32) ^ b ^ low, b = second, c = u32(first >> 32) ^ d ^ high, d = first;
  }
  return a | u64(b) << 32;
}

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
template <class T> KFUSE_INLINE bool is_awkward(T b) { return b == T(0) || (b < T(0) && b == T(-1)); }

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

// A result is `rough` if it is then rounded to 16 bits. The hardware's approximations are enough for
// that, and the exact functions would take longer than the memory does.

template <bool rough, class T> KFUSE_INLINE T gelu(T x) {
  if constexpr (rough) {
    // log2 of the normal tail: to 2^-15 of it while a float16 holds the result, and 2^-12 beyond.
    constexpr float rough_tail_fit[] = {-1.0000218f, -1.1510758f, -0.45862517f, -0.05406118f, 0.008695105f,
                                        -0.0010237063f, 8.3500934e-05f, -4.412573e-06f, 1.3481059e-07f, -1.7986822e-09f};
    const float t = fmin(fabs(x), 15.0f);
    float exponent = rough_tail_fit[9];
#pragma unroll
    for (int i = 8; i >= 0; --i) exponent = fma(exponent, t, rough_tail_fit[i]);
    const float tail = exp2(exponent);
    return x * (x < 0 ? tail : 1 - tail);
  } else {
    return T(0.5) * x * erfc(x * T(-0.7071067811865476));
  }
}

// a / (1 + exp(x))
template <bool rough, class T> KFUSE_INLINE T over_one_plus_exp(T a, T x) {
  // __fdividef gives 0 for a divisor above 2^126, which a quarter of a finite one never is.
  if constexpr (rough) return __fdividef(a * 0.25f, fma(__expf(x), 0.25f, 0.25f));
  else return a / (1 + exp(x));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which takes one exp and one division.
template <bool rough, class T> KFUSE_INLINE T gelu_tanh(T x) {
  constexpr double scale = -1.5957691216057308;
  return over_one_plus_exp<rough>(x, x * fma(x * x, T(scale * 0.044715), T(scale)));
}

}  // namespace kf
