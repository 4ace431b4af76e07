#pragma once

// A kernel's PTX, decoded. An instruction acts on all the lanes of a warp that have reached it.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace kfuse::stand_in::ptx {

inline constexpr unsigned warp_size = 32;

using Lanes = std::uint32_t;  ///< A bit for each.
/// A register, or if it is negative a literal. A value lies in the low bits.
using Row = int;
using Values = std::array<std::uint64_t, warp_size>;

/// The first rows.
enum Special : std::uint8_t {
  thread_index,
  block_index,
  block_size,
  grid_size,
  sm_index,
  special_count
};

enum class Space : std::uint8_t { global, shared, local, constant, parameter, generic };

/// A generic address has its space in the top byte, and a shared one has its block's rank below
/// that.
inline constexpr int space_shift = 56;
inline constexpr int rank_shift = 32;

/// What an instruction can reach.
class Warp {
 public:
  [[nodiscard]] const Values& operator[](Row row) const {
    return row < 0 ? literals[~row] : registers[row];
  }
  /// Checks the access, and gives where the bytes lie. The address is generic.
  virtual std::byte* reach(std::uint64_t address, std::size_t bytes, unsigned lane,
                           bool writes) = 0;
  virtual std::uint64_t read_clock(unsigned lane) = 0;
  /// Lets other blocks see what it has written to shared memory, after the next barrier.
  virtual void release() = 0;

  Values* registers = nullptr;
  const Values* literals = nullptr;
  Lanes carries = 0;
  unsigned rank = 0;  ///< Of its block, in the cluster.

 protected:
  ~Warp() = default;
};

using Action = std::function<void(Warp&, Lanes)>;

enum class Flow : std::uint8_t { next, jump, jump_back, end, shuffle, barrier, cluster_barrier };

struct Instruction {
  /// For a shuffle or a barrier, it runs once all have come.
  Action action;
  Flow flow = Flow::next;
  bool is_guarded = false;
  bool runs_if = true;
  Row guard = 0;
  /// Where a jump goes. For a jump back, the row that holds that.
  int target = 0;
};

struct Variable {
  std::size_t offset;
  std::size_t bytes;
};

struct Program {
  std::string name;
  std::vector<Instruction> code;
  int entry = 0;
  int register_count = special_count;
  std::vector<Values> literals;
  std::size_t parameter_bytes = 0;
  std::size_t local_bytes = 0;
  std::vector<Variable> shared;  ///< With gaps between them, so that an overrun shows.
  std::vector<std::byte> constants;
  unsigned cluster = 1;
  int max_threads = 1024;

  [[nodiscard]] std::size_t shared_bytes() const {
    return shared.empty() ? 0 : shared.back().offset + shared.back().bytes;
  }
};

/// Throws a Fault for any instruction, modifier or directive that it does not know.
Program decode(std::string_view text);

}  // namespace kfuse::stand_in::ptx
