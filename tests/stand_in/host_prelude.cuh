// CUDA's built-ins, for a kernel that the host's compiler builds.

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __cluster_dims__(...)

struct StandInIndex { unsigned x; };

extern "C" {
unsigned stand_in_index(int which);
void stand_in_barrier(int line);
void stand_in_cluster_barrier(int line);
void* stand_in_shared_in(void* own, unsigned block);
unsigned long long stand_in_shuffle(unsigned mask, unsigned long long value, unsigned bit, int line);
long long stand_in_clock();
float stand_in_from_float16(unsigned short bits);
unsigned short stand_in_to_float16(float x);
}

#define threadIdx (StandInIndex{stand_in_index(0)})
#define blockIdx (StandInIndex{stand_in_index(1)})
#define blockDim (StandInIndex{stand_in_index(2)})
#define gridDim (StandInIndex{stand_in_index(3)})
#define __syncthreads() stand_in_barrier(__LINE__)
#define __syncwarp() stand_in_shuffle(~0u, 0, 0, __LINE__)
#define __shfl_xor_sync(mask, value, bit) stand_in_exchange(mask, value, bit, __LINE__)
#define cluster_barrier() cluster_barrier_at(__LINE__)
#define clock64 stand_in_clock

template <class T> static T stand_in_exchange(unsigned mask, T value, unsigned bit, int line) {
  union { unsigned long long bits; T typed; } both{};
  both.typed = value;
  both.bits = stand_in_shuffle(mask, both.bits, bit, line);
  return both.typed;
}

#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __expf __builtin_expf
#define __fdividef(a, b) (__builtin_fabsf(b) > 0x1p126f ? (a) * 0.0f : (a) / (b))
#define __umulhi(a, b) unsigned((unsigned long long)(a) * (b) >> 32)

#define STAND_IN_MATH(name) \
  template <class... Rest> static float name(float x, Rest... rest) { return __builtin_##name##f(x, rest...); } \
  template <class... Rest> static double name(double x, Rest... rest) { return __builtin_##name(x, rest...); }
STAND_IN_MATH(fabs) STAND_IN_MATH(floor) STAND_IN_MATH(ceil) STAND_IN_MATH(trunc) STAND_IN_MATH(rint)
STAND_IN_MATH(sqrt) STAND_IN_MATH(exp) STAND_IN_MATH(expm1) STAND_IN_MATH(log) STAND_IN_MATH(log1p)
STAND_IN_MATH(sin) STAND_IN_MATH(cos) STAND_IN_MATH(tanh) STAND_IN_MATH(erf) STAND_IN_MATH(erfc)
STAND_IN_MATH(pow) STAND_IN_MATH(fmod) STAND_IN_MATH(copysign) STAND_IN_MATH(fma) STAND_IN_MATH(fmin)
STAND_IN_MATH(exp2) STAND_IN_MATH(tan) STAND_IN_MATH(asin) STAND_IN_MATH(acos) STAND_IN_MATH(atan)
STAND_IN_MATH(atan2) STAND_IN_MATH(sinh) STAND_IN_MATH(cosh) STAND_IN_MATH(asinh) STAND_IN_MATH(acosh)
STAND_IN_MATH(atanh) STAND_IN_MATH(log2) STAND_IN_MATH(log10) STAND_IN_MATH(hypot) STAND_IN_MATH(nextafter)

namespace kf {
static inline float from_float16(unsigned short bits) { return stand_in_from_float16(bits); }
static inline unsigned short to_float16(float x) { return stand_in_to_float16(x); }
static inline unsigned sm_id() { return stand_in_index(4); }
static inline void cluster_barrier_at(int line) { stand_in_cluster_barrier(line); }
template <class T> static T* in_block(T* own, unsigned block) { return (T*)stand_in_shared_in(own, block); }
}  // namespace kf
