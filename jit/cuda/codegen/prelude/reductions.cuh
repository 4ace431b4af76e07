// Reductions, by a thread and by a team.

namespace kf {

// Each is commutative, signed zeros included, so all of a team get the same bits.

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

// The sums of ir/online.hpp. A thread takes each run of values twice: it `see`s them all and `aim`s
// at a new centre, and then it `add`s them all about that.
template <class T> struct Centred {
  typename Sum<T>::Total sum;
  T centre, count, drift;  // The drift is the sum of x - centre.
};
template <class T> struct Run { T seen, count, sum, drift; };

template <class T> struct Exponentials {
  using State = Centred<T>;
  using Total = typename Sum<T>::Total;
  KFUSE_INLINE State identity() { return {0, lowest<T>()}; }
  KFUSE_INLINE Run<T> start() { return {lowest<T>()}; }
  // The error of a small move is in proportion to it, so that many do not add up.
  KFUSE_INLINE State moved(State a, T centre) {
    const T d = a.centre - centre;
    if (a.centre != centre) a.sum *= d > T(-0.5) ? 1 + Total(expm1(d)) : Total(exp(d));
    return {a.sum, centre};
  }
  KFUSE_INLINE void see(Run<T>& run, T x) { run.seen = larger(run.seen, x); }
  KFUSE_INLINE void aim(State& a, Run<T>& run) {
    a = moved(a, larger(a.centre, run.seen));
    run.seen = a.centre == lowest<T>() ? 0 : a.centre;
  }
  KFUSE_INLINE void add(const State&, Run<T>& run, T x) { run.sum += exp(x - run.seen); }
  KFUSE_INLINE void take(State& a, const Run<T>& run) { a.sum += run.sum; }
  KFUSE_INLINE State combine(State a, State b) {
    const T centre = larger(a.centre, b.centre);
    return {moved(a, centre).sum + moved(b, centre).sum, centre};
  }
  // The centre is the maximum by now. If that is infinite, so that x - max is NaN, this is too.
  KFUSE_INLINE T result(State a, T centre) { return a.sum + (centre - centre); }
};

template <class T> struct Squares {
  using State = Centred<T>;
  KFUSE_INLINE State identity() { return {}; }
  KFUSE_INLINE Run<T> start() { return {}; }
  // With the drift this is exact for any two centres, so neither need be the exact mean.
  KFUSE_INLINE State moved(State a, T centre) {
    const T d = a.count > 0 ? a.centre - centre : 0;
    const T drift = a.drift + a.count * d;
    if (T(a.sum) < highest<T>()) a.sum += d * (a.drift + drift);
    return {a.sum, centre, a.count, drift};
  }
  KFUSE_INLINE void see(Run<T>& run, T x) { run.seen += x, run.count += 1; }
  KFUSE_INLINE void aim(State& a, Run<T>& run) {
    a = moved(a, a.centre + (run.seen - run.count * a.centre + a.drift) / (a.count + run.count));
  }
  KFUSE_INLINE void add(const State& a, Run<T>& run, T x) {
    const T d = x - a.centre;
    run.drift += d, run.sum = fma(d, d, run.sum);
  }
  KFUSE_INLINE void take(State& a, const Run<T>& run) { a.sum += run.sum, a.count += run.count, a.drift += run.drift; }
  KFUSE_INLINE State combine(State a, State b) {
    const T count = a.count + b.count;
    const T centre = a.centre == b.centre ? a.centre : a.centre * (a.count / count) + b.centre * (b.count / count);
    a = moved(a, centre), b = moved(b, centre);
    return {a.sum + b.sum, centre, count, a.drift + b.drift};
  }
  // Rounding must not take the variance of equal values below zero.
  KFUSE_INLINE T result(State a, T centre) { return maximum(T(moved(a, centre).sum), T(0)); }
};

template <class T> KFUSE_INLINE T exchange(T x, u32 bit) { return T(__shfl_xor_sync(0xffffffff, +x, bit)); }
template <class T> KFUSE_INLINE Centred<T> exchange(Centred<T> x, u32 bit) {
  return {exchange(x.sum, bit), exchange(x.centre, bit), exchange(x.count, bit), exchange(x.drift, bit)};
}

// Over the lanes whose numbers differ only in the bits from `low` up to, but not including, `high`.
template <class Op, class T> KFUSE_INLINE T warp_total(T x, u32 low, u32 high) {
#pragma unroll
  for (u32 bit = 16; bit > 0; bit /= 2) {
    if (bit >= low && bit < high) x = Op::combine(x, exchange(x, bit));
  }
  return x;
}

// Over those of the first `count` partial results that are a multiple of `across` from this lane's.
template <class Op, class T, int slots> KFUSE_INLINE T shared_total(const T (&partial)[slots], u32 count, u32 across) {
  const u32 lane = threadIdx.x % 32;
  T x = Op::identity();
#pragma unroll
  for (u32 first = 0; first < slots; first += 32) {
    if (first + lane < count) x = first == 0 ? partial[lane] : Op::combine(x, partial[first + lane]);
  }
  return warp_total<Op>(x, across, 32);
}

// Over the block's first `threads` that are a multiple of `across` apart. All threads must call it.
template <class Op, int slots, class T> KFUSE_INLINE T block_total(T x, u32 across, u32 threads) {
  __shared__ T partial[slots];
  const u32 lane = threadIdx.x % 32;
  x = warp_total<Op>(x, across, 32);
  __syncthreads();
  if (threadIdx.x < threads && lane < across) partial[threadIdx.x / 32 * across + lane] = x;
  __syncthreads();
  return shared_total<Op>(partial, threads / 32 * across, across);
}

// Over the first `threads` of each block of a cluster. Each block reads every warp's total where
// that lies, and after the second barrier any of them may end.
#if __CUDA_ARCH__ >= 900
template <class Op, int blocks, class T> KFUSE_INLINE T cluster_total(T x, u32 threads) {
  __shared__ T partial[32];
  const u32 lane = threadIdx.x % 32;
  x = warp_total<Op>(x, 1, 32);
  if (threadIdx.x < threads && lane == 0) partial[threadIdx.x / 32] = x;
  release_shared_memory();
  cluster_barrier();
  x = Op::identity();
  if (threadIdx.x < 32) {
#pragma unroll
    for (u32 block = 0; block < blocks; ++block) {
      if (lane < threads / 32) x = Op::combine(x, *in_block(&partial[lane], block));
    }
    x = warp_total<Op>(x, 1, 32);
  }
  __shared__ T total;
  if (threadIdx.x == 0) total = x;
  __syncthreads();
  x = total;
  cluster_barrier();
  return x;
}
#endif

}  // namespace kf
