#pragma once

#include "tests/stand_in/stand_in.hpp"

#include <array>
#include <cstddef>
#include <map>

namespace kfuse::stand_in {

struct Allocation {
  enum class State : std::uint8_t { promised, live, freed };

  std::byte* start = nullptr;
  std::size_t bytes = 0;
  int device = 0;  ///< Negative for the host's mapped memory.
  State state = State::promised;
  Traffic traffic;
};

/// Device memory. No address is used twice, and the host cannot touch any: it is mapped only while
/// the device is at work.
class Memory {
 public:
  Memory();

  Allocation& allocate(std::size_t bytes, int device);
  /// Fills it with a pattern, so that reading what was never written shows.
  static void make_live(Allocation& allocation);
  static void free(Allocation& allocation);

  /// The last allocation that starts at or before the address, or null.
  Allocation* find(const void* address);
  /// Throws unless the device may touch all those bytes now.
  Allocation& check(const void* address, std::size_t bytes, int device);
  [[nodiscard]] std::int64_t count(int device) const;
  /// Frees all of a device's memory.
  void forget(int device);

  /// Maps the memory for as long as it lives.
  class Mapped {
   public:
    explicit Mapped(Memory& memory);
    Mapped(const Mapped&) = delete;
    Mapped& operator=(const Mapped&) = delete;
    ~Mapped();

   private:
    Memory& memory_;
  };

 private:
  std::byte* arena_;
  std::size_t used_ = 0;
  std::map<const void*, Allocation> allocations_;
  std::array<Allocation*, 16> recent_{};  // By page.
};

}  // namespace kfuse::stand_in
