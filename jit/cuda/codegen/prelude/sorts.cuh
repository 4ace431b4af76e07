// A merge sort of keys with their positions, a tile at a time in shared memory. No two are equal, so
// it is stable.

namespace kf {

template <class Key> struct alignas(2 * sizeof(Key)) Placed {
  Key position, key;

  __device__ bool operator<(const Placed& other) const {
    if constexpr (sizeof(Key) == 4) return (u64(key) << 32 | position) < (u64(other.key) << 32 | other.position);
    else return key < other.key || (key == other.key && u32(position) < u32(other.position));
  }
  KFUSE_INLINE Placed last() { return {~0u, ~Key(0)}; }
};

// A number that sorts as `x` does. NaN is more than any number, and the two zeros are equal.
template <class Key, class T> KFUSE_INLINE Key key_of(T x, bool descending) {
  constexpr Key sign = Key(1) << (bit_count<Key> - 1);
  Key key;
  if constexpr (is_float<T>) {
    if constexpr (sizeof(T) == 4) key = __float_as_uint(x);
    else key = __double_as_longlong(x);
    key = x != x ? ~Key(0) : x < 0 ? ~key : key | sign;
  } else {
    key = T(-1) < T(0) ? Key(x) ^ sign : Key(x);
  }
  return descending ? ~key : key;
}

constexpr int in_hand = 8;  // A thread's neighbouring elements.

// The gaps put the first elements of a warp's threads in different banks.
template <class P, int size> struct Tile {
  P spread[size + size / in_hand];
  __device__ P& operator[](u32 i) { return spread[i + i / in_hand]; }
};

// Two sorted stretches of an array or a tile.
struct Pair {
  u32 left, left_count, right, right_count;

  // How many of the first `count` of their merge come from the left.
  template <class Array> __device__ u32 split(Array& all, u32 count) const {
    u32 low = count - minimum(count, right_count), high = minimum(count, left_count);
    while (low < high) {
      const u32 middle = (low + high) / 2;
      if (all[left + middle] < all[right + (count - 1 - middle)]) low = middle + 1;
      else high = middle;
    }
    return low;
  }
};

// Replaces the thread's elements of the tile by those of the pair's merge from `first` on, unless
// it is idle. All threads must call it.
template <class P, int size> KFUSE_INLINE void merge(Tile<P, size>& tile, Pair pair, u32 first, bool works) {
  P own[in_hand] = {};
  if (works) {
    const u32 taken = pair.split(tile, first), left_end = pair.left + pair.left_count, right_end = pair.right + pair.right_count;
    u32 left = pair.left + taken, right = pair.right + first - taken;
    P a = left < left_end ? tile[left] : P::last(), b = right < right_end ? tile[right] : P::last();
#pragma unroll
    for (int i = 0; i < in_hand; ++i) {
      const bool goes_right = b < a;
      own[i] = goes_right ? b : a;
      const u32 next = goes_right ? ++right : ++left;
      const P x = next < (goes_right ? right_end : left_end) ? tile[next] : P::last();
      if (goes_right) b = x;
      else a = x;
    }
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < in_hand; ++i) {
    if (works) tile[threadIdx.x * in_hand + i] = own[i];
  }
  __syncthreads();
}

// Finds the first `count` of each `length` elements, which is a power of two. All threads must call it.
template <class P, int size> KFUSE_INLINE void sort_tile(Tile<P, size>& tile, u32 members, u32 length, u32 count) {
  const u32 first = threadIdx.x * in_hand;
  __syncthreads();
  if (threadIdx.x < members) {
    P own[in_hand];
#pragma unroll
    for (int i = 0; i < in_hand; ++i) own[i] = tile[first + i];
#pragma unroll
    for (int round = 0; round < in_hand; ++round) {
#pragma unroll
      for (int i = round % 2; i + 1 < in_hand; i += 2) {
        const P a = own[i], b = own[i + 1];
        if (b < a) own[i] = b, own[i + 1] = a;
      }
    }
#pragma unroll
    for (int i = 0; i < in_hand; ++i) tile[first + i] = own[i];
  }
  __syncthreads();
#pragma unroll 1
  for (u32 run = in_hand; run < length; run *= 2) {
    const u32 rank = first & (2 * run - 1), start = first - rank, kept = minimum(run, count);
    merge(tile, {start, kept, start + run, kept}, rank, threadIdx.x < members && rank < minimum(2 * kept, count));
  }
}

// Fills the tile with the merge of a pair in memory, from `first` on. Returns how many elements that
// is, if it stops at `count`. All threads must call it.
template <class P, int size>
KFUSE_INLINE u32 merge_tile(Tile<P, size>& tile, u32 members, const P* row, Pair pair, u32 first, u32 count) {
  __shared__ u32 taken[2];
  count = minimum(count, pair.left_count + pair.right_count);
  if (first >= count) return 0;
  const u32 filled = minimum(count - first, members * in_hand);
  if (threadIdx.x < 2) taken[threadIdx.x] = pair.split(row, first + threadIdx.x * filled);
  __syncthreads();
  const u32 left = pair.left + taken[0], from_left = taken[1] - taken[0], right = pair.right + first - taken[0];
#pragma unroll
  for (u32 turn = 0; turn < in_hand; ++turn) {
    const u32 i = turn * members + threadIdx.x;
    if (threadIdx.x < members && i < filled) tile[i] = row[i < from_left ? left + i : right + i - from_left];
  }
  __syncthreads();
  merge(tile, {0, from_left, from_left, filled - from_left}, threadIdx.x * in_hand, threadIdx.x * in_hand < filled);
  return filled;
}

constexpr u64 no_offset = u64(1) << 63;

// A scatter's points, sorted by their offsets. A team takes a stretch of them, and sees to each run
// of one offset that starts there, however far that goes on.
template <int members, int count> struct Runs {
  const Placed<u64>* row;
  u32 length, first, next;
  u64 earlier, latest;  // The offsets just before the stretch, and at its end.
  Placed<u64> point[count];
  bool is_own[count], starts[count], ends[count];

  __device__ u64 key_at(u32 i) const { return i < length ? row[i].key : no_offset; }
  __device__ Runs(const Placed<u64>* sorted, u32 total, u32 begin) : row(sorted), length(total), first(begin), next(begin) {
    earlier = key_at(first - 1), latest = key_at(first + members * count - 1);
  }
  // Moves on to the next stretch.
  __device__ void look() {
#pragma unroll
    for (int u = 0; u < count; ++u) {
      const u32 i = next + u * members + threadIdx.x % members;
      point[u] = i < length ? row[i] : Placed<u64>{0, no_offset};
      const u64 key = point[u].key;
      is_own[u] = key != no_offset && (next == first ? key != earlier : key == latest);
      starts[u] = key != key_at(i - 1), ends[u] = key != no_offset && key != key_at(i + 1);
    }
    next += members * count;
  }
  __device__ bool goes_on() const { return latest != no_offset && latest != earlier && key_at(next) == latest; }

  // Adds up each run one value after another, as a loop over the points would. The whole team must call it.
  template <class T, class Add> __device__ void add_up(T (&x)[count], T& carry, Add add) const {
#pragma unroll
    for (int u = 0; u < count; ++u) {
      if constexpr (members == 1) {
        x[u] = carry = starts[u] ? x[u] : add(carry, x[u]);
      } else {
        const u32 starting = __ballot_sync(0xffffffff, starts[u]);
        const T own = x[u];
#pragma unroll 8
        for (u32 lane = starting == 0xffffffff ? 24 : 0; lane < 32; ++lane) {
          const T value = T(__shfl_sync(0xffffffff, +own, lane));
          carry = starting >> lane & 1 ? value : add(carry, value);
          if (lane == threadIdx.x % 32) x[u] = carry;
        }
      }
    }
  }
};

}  // namespace kf
