#pragma once

// Loads and stores of one vector's worth of lanes.

#include "jit/cpu/codegen/builder.hpp"
#include "jit/cpu/schedule.hpp"

namespace kfuse::jit::cpu {

/// The lanes that some code works on.
struct Lanes {
  unsigned width = 0;
  Val first;  ///< The position of lane 0 in the tile.
  Val count;  ///< How many lanes exist. Null if all do.
  Val mask;   ///< The same as bits.
};

/// One access along the lanes.
struct Stream {
  Val base;    ///< At position 0.
  Val stride;  ///< In bytes.
  Walk walk = Walk::strided;
};

/// `offsets` (in elements) and `guard` may each be null, a scalar, or a vector.
Val emit_load(const Stream& stream, Kind kind, const Lanes& lanes, Val offsets, Val guard);
void emit_store(const Stream& stream, Val value, const Lanes& lanes, StoreMode mode);
/// The address of each lane's element. Lanes that do not exist get that of the last one that does.
Vals lane_addresses(const Stream& stream, const Lanes& lanes);
/// A square of vectors, with its rows and lanes swapped.
Vals transposed(Vals rows);
/// The values of an index map.
Val emit_index(const Stream& stream, const Lanes& lanes);

}  // namespace kfuse::jit::cpu
