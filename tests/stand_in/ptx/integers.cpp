// Integer arithmetic, logic and bit fields. Operands are widened to 64 bits by their type.

#include "tests/stand_in/ptx/statement.hpp"

namespace kfuse::stand_in::ptx {
namespace {

using Word = std::uint64_t;
using Wide = __int128;

Wide exact(Type type, Word x) {
  return type.is_signed() ? Wide{static_cast<std::int64_t>(type.extended(x))}
                          : Wide{type.extended(x)};
}

enum Half : std::int8_t { neither = -1, low, high, both };

Word product(Type type, int half, Word a, Word b) {
  const auto whole = static_cast<unsigned __int128>(exact(type, a)) *
                     static_cast<unsigned __int128>(exact(type, b));
  return static_cast<Word>(half == high ? whole >> type.width : whole);
}

/// `add`, `sub` and `mad`, with a carry in or out.
Action with_carry(Statement& s, bool takes_carry, bool gives_carry) {
  const Type type = s.types.at(0);
  const Type bits{Type::Kind::bits, type.width};
  const bool subtracts = s.name.starts_with("sub");
  const int half = s.name.starts_with("mad") ? s.take_one_of({"lo", "hi"}) : neither;
  const std::array rows = {s.row(0), s.row(1), s.row(2), s.row(half == neither ? 2 : 3)};
  return [=](Warp& warp, Lanes lanes) {
    for_each_lane(lanes, [&](unsigned lane) {
      const Word a = warp[rows[1]][lane];
      const Wide first =
          exact(bits, half == neither ? a : product(type, half, a, warp[rows[2]][lane]));
      const Wide second =
          exact(bits, warp[rows[3]][lane]) + (takes_carry ? warp.carries >> lane & 1 : 0);
      const Wide sum = subtracts ? first - second : first + second;
      warp.registers[rows[0]][lane] = static_cast<Word>(sum);
      if (gives_carry)
        warp.carries = (warp.carries & ~(1U << lane)) | static_cast<Lanes>(sum >> type.width & 1)
                                                            << lane;
    });
  };
}

Action comparison(Statement& s, Type type) {
  // By whether the first is less, equal or greater.
  static constexpr std::array<unsigned, 10> outcomes = {2, 5, 1, 3, 4, 6, 1, 3, 4, 6};
  const int test = s.take_one_of({"eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"});
  if (test < 0) return nullptr;
  return lanewise<2>(s, [type, holds = outcomes[static_cast<std::size_t>(test)]](Word a, Word b) {
    const Wide x = exact(type, a);
    const Wide y = exact(type, b);
    return holds >> (x < y ? 0 : x == y ? 1 : 2) & 1;
  });
}

Action arithmetic(Statement& s, Type type) {
  const std::string& name = s.name;
  const bool takes_carry = name == "addc" || name == "subc" || name == "madc";
  if (const bool gives_carry = s.take("cc"); takes_carry || gives_carry)
    return with_carry(s, takes_carry, gives_carry);
  if (name == "add") return lanewise<2>(s, std::plus<>());
  if (name == "sub") return lanewise<2>(s, std::minus<>());
  if (name == "neg") return lanewise<1>(s, std::negate<>());
  if (name == "abs") return lanewise<1>(s, [=](Word a) { return exact(type, a) < 0 ? -a : a; });
  if (name == "min" || name == "max") {
    return lanewise<2>(s, [=, is_min = name == "min"](Word a, Word b) {
      return (exact(type, a) < exact(type, b)) == is_min ? a : b;
    });
  }
  if (name == "div" || name == "rem") {
    return lanewise<2>(s, [=, divides = name == "div"](Word a, Word b) {
      // The result for a divisor of zero is unspecified, and is no fault.
      const Wide by = exact(type, b);
      return by == 0 ? ~Word{0}
                     : static_cast<Word>(divides ? exact(type, a) / by : exact(type, a) % by);
    });
  }
  if (name != "mul" && name != "mad") return nullptr;
  const int half = s.take_one_of({"lo", "hi", "wide"});
  if (half == neither) return nullptr;
  if (name == "mul")
    return lanewise<2>(s, [=](Word a, Word b) { return product(type, half, a, b); });
  return lanewise<3>(s, [=](Word a, Word b, Word c) { return product(type, half, a, b) + c; });
}

Word field_mask(Word length) { return length >= 64 ? ~Word{0} : (Word{1} << length) - 1; }

Word extract_field(Type type, Word a, Word position, Word length) {
  position &= 0xff;
  length &= 0xff;
  if (length == 0) return 0;
  const auto shifted = static_cast<Word>(exact(type, a) >> std::min<Word>(position, 64));
  return Type{type.kind, static_cast<int>(std::min<Word>(length, 64))}.extended(shifted);
}

Word permute_bytes(Word a, Word b, Word selectors) {
  const Word bytes = (a & 0xffffffff) | b << 32;
  Word result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const Word byte = bytes >> 8 * (selectors & 7) & 0xff;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

Action logic(Statement& s, Type type) {
  const std::string& name = s.name;
  const auto count = [type](Word b) {
    return std::min<Word>(b & 0xffffffff, static_cast<Word>(type.width));
  };
  if (name == "and") return lanewise<2>(s, std::bit_and<>());
  if (name == "or") return lanewise<2>(s, std::bit_or<>());
  if (name == "xor") return lanewise<2>(s, std::bit_xor<>());
  if (name == "not") return lanewise<1>(s, std::bit_not<>());
  if (name == "shl")
    return lanewise<2>(s, [=](Word a, Word b) { return static_cast<Word>(Wide{a} << count(b)); });
  if (name == "shr")
    return lanewise<2>(
        s, [=](Word a, Word b) { return static_cast<Word>(exact(type, a) >> count(b)); });
  if (name == "popc")
    return lanewise<1>(s,
                       [=](Word a) { return static_cast<Word>(std::popcount(type.extended(a))); });
  if (name == "clz")
    return lanewise<1>(s, [=](Word a) {
      return static_cast<Word>(type.width) - static_cast<Word>(std::bit_width(type.extended(a)));
    });
  if (name == "prmt") return lanewise<3>(s, permute_bytes);
  if (name == "bfe")
    return lanewise<3>(s, [=](Word a, Word b, Word c) { return extract_field(type, a, b, c); });
  if (name == "bfi") {
    return lanewise<4>(s, [](Word field, Word into, Word position, Word length) {
      position &= 0xff;
      const Word mask = position >= 64 ? 0 : field_mask(length & 0xff) << position;
      return (into & ~mask) | (field << position % 64 & mask);
    });
  }
  if (name != "shf") return nullptr;
  const bool is_left = s.take_one_of({"l", "r"}) == 0;
  const bool wraps = s.take_one_of({"wrap", "clamp"}) == 0;
  return lanewise<3>(s, [=](Word a, Word b, Word c) {
    const Word pair = (a & 0xffffffff) | b << 32;
    const Word by = wraps ? c & 31 : count(c);
    return is_left ? pair << by >> 32 : pair >> by;
  });
}

/// dp4a multiplies four bytes by four, and dp2a two halves by the low or the high two.
Action dot_product(Statement& s) {
  const int count = s.name == "dp4a" ? 4 : 2;
  const int skipped = count == 2 && s.take_one_of({"lo", "hi"}) == 1 ? 16 : 0;
  const Type left{s.types.at(0).kind, 32 / count};
  const Type right{s.types.at(1).kind, 8};
  return lanewise<3>(s, [=](Word a, Word b, Word sum) {
    for (int i = 0; i < count; ++i)
      sum += left.extended(a >> i * left.width) * right.extended(b >> (skipped + 8 * i));
    return sum;
  });
}

}  // namespace

Action integer_action(Statement& statement) {
  if (statement.name == "dp2a" || statement.name == "dp4a") return dot_product(statement);
  if (statement.types.size() != 1 || statement.types[0].is_float()) return nullptr;
  const Type type = statement.types[0];
  if (statement.name == "setp") return comparison(statement, type);
  const Action action = logic(statement, type);
  return action ? action : arithmetic(statement, type);
}

}  // namespace kfuse::stand_in::ptx
