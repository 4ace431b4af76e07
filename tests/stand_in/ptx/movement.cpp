// Instructions that only move bits: between registers, between lanes, and to and from memory.

#include "tests/stand_in/ptx/statement.hpp"

namespace kfuse::stand_in::ptx {
namespace {

using Address = std::uint64_t;

Space take_space(Statement& s) {
  const int space = s.take_one_of({"global", "shared", "local", "const", "param"});
  return space < 0 ? Space::generic : static_cast<Space>(space);
}

/// A variable's name is its generic address already, and in 32 bits is its offset.
Address to_generic(Space space, Address address, const Warp& warp) {
  if (space != Space::shared && space != Space::local) return address;
  const Address rank = space == Space::shared ? warp.rank : 0;
  return Address{static_cast<std::uint8_t>(space)} << space_shift | rank << rank_shift |
         (address & 0xffffffff);
}

Action access(Statement& s) {
  const bool writes = s.name == "st";
  const Space space = take_space(s);
  s.take_one_of({"v2", "v4"});
  s.take_one_of({"nc", "volatile"});
  const Type type = s.types.at(0);
  const auto bytes = static_cast<std::size_t>(type.width * type.parts / 8);
  return [=, place = s.operands.at(writes ? 0 : 1), rows = s.operands.at(writes ? 1 : 0).rows](
             Warp& warp, Lanes lanes) {
    const Values& bases = warp[place.rows[0]];
    for_each_lane(lanes, [&](unsigned lane) {
      const Address address =
          to_generic(space, bases[lane] + static_cast<Address>(place.offset), warp);
      std::byte* at = warp.reach(address, bytes * rows.size(), lane, writes);
      for (const Row row : rows) {
        std::uint64_t value = writes ? warp[row][lane] : 0;
        writes ? std::memcpy(at, &value, bytes) : std::memcpy(&value, at, bytes);
        if (!writes) warp.registers[row][lane] = type.extended(value);
        at += bytes;
      }
    });
  };
}

/// It also joins and splits, as in `mov.b64 {low, high}, whole`.
Action move(const Statement& s) {
  const std::vector<Row>& to = s.operands.at(0).rows;
  const std::vector<Row>& from = s.operands.at(1).rows;
  if (to.size() == 1 && from.size() == 1) return lanewise<1>(s, std::identity());
  const int width = s.types.at(0).width;
  const Type taken{Type::Kind::bits, width / static_cast<int>(from.size())};
  return [=, given = width / static_cast<int>(to.size())](Warp& warp, Lanes lanes) {
    for_each_lane(lanes, [&](unsigned lane) {
      std::uint64_t whole = 0;
      for (int i = 0; const Row row : from)
        whole |= taken.extended(warp[row][lane]) << taken.width * i++;
      for (int i = 0; const Row row : to) warp.registers[row][lane] = whole >> given * i++;
    });
  };
}

void require_whole_warp(const Warp& warp, Row members) {
  require(std::ranges::all_of(warp[members],
                              [](auto mask) { return static_cast<Lanes>(mask) == ~Lanes{0}; }),
          CUDA_ERROR_LAUNCH_FAILED, "a shuffle leaves some of its warp out");
}

Action shuffle(Statement& s) {
  enum Mode : std::uint8_t { up, down, butterfly, index };
  const int mode = s.take_one_of({"up", "down", "bfly", "idx"});
  if (mode < 0 || !s.take("sync")) return nullptr;
  return [mode, to = s.operands.at(0).rows,
          rows = std::array{s.row(1), s.row(2), s.row(3), s.row(4)}](Warp& warp, Lanes) {
    require_whole_warp(warp, rows[3]);
    const Values offered = warp[rows[0]];
    for (int lane = 0; std::cmp_less(lane, warp_size); ++lane) {
      const auto own = static_cast<std::size_t>(lane);
      const auto by = static_cast<int>(warp[rows[1]][own] & 31);
      const auto segment = static_cast<int>(warp[rows[2]][own] >> 8 & 31);
      const int limit = (lane & segment) | (static_cast<int>(warp[rows[2]][own] & 31) & ~segment);
      const std::array sources = {lane - by, lane + by, lane ^ by,
                                  (lane & segment) | (by & ~segment)};
      const int source = sources[static_cast<std::size_t>(mode)];
      const bool is_inside = mode == up ? source >= limit : source <= limit;
      warp.registers[to[0]][own] = offered[is_inside ? static_cast<std::size_t>(source) : own];
      if (to.size() > 1) warp.registers[to[1]][own] = is_inside ? 1 : 0;
    }
  };
}

Action ballot(const Statement& s) {
  return [to = s.row(0), votes = s.row(1), members = s.row(2)](Warp& warp, Lanes lanes) {
    require_whole_warp(warp, members);
    std::uint64_t set = 0;
    for_each_lane(lanes, [&](unsigned lane) { set |= (warp[votes][lane] & 1) << lane; });
    warp.registers[to].fill(set);
  };
}

}  // namespace

Action movement_action(Statement& s) {
  if (s.name == "ld" || s.name == "st") return access(s);
  if (s.name == "mov") return move(s);
  if (s.name == "shfl") return shuffle(s);
  if (s.name == "vote" && s.take("sync") && s.take("ballot")) return ballot(s);
  if (s.name == "selp")
    return lanewise<3>(s, [](auto a, auto b, auto test) { return (test & 1) != 0 ? a : b; });
  if (s.name == "bar" && s.take("warp") && s.take("sync"))
    return [members = s.row(0)](Warp& warp, Lanes) { require_whole_warp(warp, members); };
  if (s.name == "mapa") {
    return lanewise<2>(s, [](Address own, Address rank) {
      return (own & ~(Address{0xff} << rank_shift)) | std::min<Address>(rank & 0xffffffff, 0xff)
                                                          << rank_shift;
    });
  }
  if (s.name != "cvta") return nullptr;
  s.take("to");
  return [space = take_space(s), to = s.row(0), from = s.row(1)](Warp& warp, Lanes lanes) {
    for_each_lane(lanes, [&](unsigned lane) {
      warp.registers[to][lane] = to_generic(space, warp[from][lane], warp);
    });
  };
}

}  // namespace kfuse::stand_in::ptx
