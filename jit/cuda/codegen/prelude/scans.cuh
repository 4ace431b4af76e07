// Running totals, by a warp and across the parts of a row.

namespace kf {

// A product of floats that cannot overflow. A part's own could, where the whole's is zero or small.
struct Scaled {
  double fraction;
  i64 exponent;

  Scaled() = default;
  __device__ Scaled(double x) {
    int power;
    fraction = frexp(x, &power), exponent = power;
  }
  __device__ operator double() const { return ldexp(fraction, int(maximum<i64>(minimum<i64>(exponent, 4096), -4096))); }
};
template <> struct Prod<Scaled> {
  using Total = Scaled;
  KFUSE_INLINE Scaled identity() { return 1; }
  KFUSE_INLINE Scaled combine(Scaled a, Scaled b) {
    Scaled product = a.fraction * b.fraction;
    product.exponent += a.exponent + b.exponent;
    return product;
  }
};
KFUSE_INLINE Scaled exchange(Scaled x, u32 bit) {
  x.fraction = exchange(x.fraction, bit), x.exponent = exchange(x.exponent, bit);
  return x;
}

// The total of the team's earlier members. `total` becomes that of them all.
template <class Op, class Total> KFUSE_INLINE Total warp_before(Total& total, u32 members) {
  Total before = Op::identity();
#pragma unroll
  for (u32 bit = 1; bit < 32; bit *= 2) {
    if (bit >= members) continue;
    const Total other = exchange(total, bit);
    if (threadIdx.x & bit) before = Op::combine(other, before);
    total = Op::combine(total, other);
  }
  return before;
}

// Combines each element with `carry`, and with those before it in this thread and in the team's
// earlier ones. Then `carry` has taken in them all.
template <class Op, class T, int width, class Total> KFUSE_INLINE void warp_scan(T (&x)[width], Total& carry, u32 members) {
  Total own[width], total = Op::identity();
#pragma unroll
  for (int e = 0; e < width; ++e) own[e] = total = Op::combine(total, x[e]);
  const Total before = Op::combine(carry, warp_before<Op>(total, members));
#pragma unroll
  for (int e = 0; e < width; ++e) x[e] = Op::combine(before, own[e]);
  carry = Op::combine(carry, total);
}

// A warp writes the total of the parts before each of them, and after those the total of all.
template <class Op, class T>
KFUSE_INLINE void scan_parts(const T* __restrict__ parts, T* __restrict__ totals, u32 count, u64 stride) {
  const u32 lane = threadIdx.x % 32, share = (count + 31) / 32;
  const u32 begin = minimum(lane * share, count), end = minimum(begin + share, count);
  typename Op::Total total = Op::identity();
#pragma unroll 8
  for (u32 i = begin; i < end; ++i) total = Op::combine(total, parts[i * stride]);
  total = warp_before<Op>(total, 32);
#pragma unroll 8
  for (u32 i = begin; i < end; ++i) totals[i * stride] = total, total = Op::combine(total, parts[i * stride]);
  if (lane == 31) totals[count * stride] = total;
}

}  // namespace kf
