// Chunks of memory, and where they lie.

namespace kf {

template <int bytes> struct alignas(bytes) Bits { u32 words[bytes / 4]; };
template <> struct Bits<2> { u16 word; };
template <> struct Bits<1> { u8 word; };
template <class T, int width> union Chunk {
  Bits<sizeof(T) * width> bits;
  T elements[width];
};

// The same number, of which the compiler knows nothing. So it keeps no registers for what it has
// worked out from the number before, or for what the number was made from.
KFUSE_INLINE u32 opaque(u32 x) {
  asm volatile("" : "+r"(x));
  return x;
}

// A set of a chunk's elements has a bit for each.
template <int width> constexpr u32 whole = (1 << width) - 1;

// Those that lie in a row, for a chunk that starts at `first`. That is at most a chunk outside it.
template <int width, class Offset> KFUSE_INLINE u32 within(Offset first, Offset extent) {
  const int before = maximum<Offset>(-first, 0), inside = maximum<Offset>(minimum<Offset>(extent - first, width), 0);
  return (1 << inside) - 1 >> before << before;
}

// Each of these moves the elements in `set`, and touches no others.
template <class T, int width, class Stride>
KFUSE_INLINE void load_each(Chunk<T, width>& to, const T* from, u32 set, Stride stride) {
#pragma unroll
  for (int e = 0; e < width; ++e) {
    if (set >> e & 1) to.elements[e] = from[e * stride];
  }
}
template <class T, int width, class Stride>
KFUSE_INLINE void store_each(const Chunk<T, width>& from, T* to, u32 set, Stride stride) {
#pragma unroll
  for (int e = 0; e < width; ++e) {
    if (set >> e & 1) to[e * stride] = from.elements[e];
  }
}
template <class T, int width> KFUSE_INLINE void load_vector(Chunk<T, width>& to, const T* from, u32 set) {
  if (set == whole<width>) to.bits = *reinterpret_cast<const decltype(to.bits)*>(from);
  else load_each(to, from, set, 1);
}
template <class T, int width> KFUSE_INLINE void store_vector(const Chunk<T, width>& from, T* to, u32 set) {
  if (set == whole<width>) *reinterpret_cast<decltype(from.bits)*>(to) = from.bits;
  else store_each(from, to, set, 1);
}
// For an address that only the kernel knows. A predicate for each element, kept across the branch,
// is more than the GPU has, and ptxas 13.0 can fail to spill them.
template <class T, int width> KFUSE_INLINE void load_piece(Chunk<T, width>& to, const T* from, u32 set) {
  set = opaque(set);
  if (set == whole<width> && u64(from) % sizeof to == 0) load_vector(to, from, whole<width>);
  else if (set != 0) load_each(to, from, set, 1);
}

// The blocks of a grid that work on one set of parameters.
struct Blocks { u32 place, block, count; };

// Each twin's blocks end where the next one's start.
template <int count> KFUSE_INLINE Blocks find_twin(const u64 (&ends)[count]) {
  u32 low = 0, high = count - 1;
  while (low < high) {
    const u32 middle = (low + high) / 2;
    if (ends[middle] <= blockIdx.x) low = middle + 1;
    else high = middle;
  }
  const u32 first = low == 0 ? 0 : ends[low - 1];
  return {low, blockIdx.x - first, u32(ends[low]) - first};
}

// Rounds two at a time.
template <u32 (*pack)(float, float), int width>
KFUSE_INLINE void narrow(Chunk<u16, width>& to, const float (&from)[width]) {
#pragma unroll
  for (int e = 0; e < width; e += 2) to.bits.words[e / 2] = pack(from[e], from[e + 1]);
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
