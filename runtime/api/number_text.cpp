#include "runtime/api/number_text.hpp"

#include "ir/floats.hpp"
#include "ir/types.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

namespace kfuse::runtime {
namespace {

using Texts = std::vector<std::string>;

constexpr int most_decimals = 8;

using ir::float_at;

std::string integer_at(DType dtype, const std::byte* place) {
  std::int64_t bits = 0;
  std::memcpy(&bits, place, size_of(dtype));
  if (dtype == DType::bool_) return bits != 0 ? " True" : "False";
  return dtype == DType::uint64 ? std::to_string(static_cast<std::uint64_t>(bits))
                                : std::to_string(ir::wrap_to(dtype, bits));
}

std::string spelled(double value, bool scientific, int decimals) {
  return scientific ? fmt::format("{:#.{}e}", value, decimals)
                    : fmt::format("{:#.{}f}", value, decimals);
}

/// The fewest that tell a value from its dtype's others, or else the most that are not zeros.
int decimals_of(DType dtype, double value, bool scientific) {
  const auto rounded = [&](int decimals) {
    const std::string text = spelled(value, scientific, decimals);
    double parsed = 0;
    std::from_chars(text.data(), text.data() + text.size(), parsed);
    return parsed;
  };
  const double finest = rounded(most_decimals);
  int decimals = 0;
  for (; decimals < most_decimals; ++decimals) {
    const double shown = rounded(decimals);
    if (shown == finest || ir::round_to(dtype, shown) == value) break;
  }
  return decimals;
}

/// Whether some are too large, too small or too far apart to be written without exponents.
bool needs_exponents(DType dtype, std::span<const double> values) {
  double least = std::numeric_limits<double>::infinity();
  double most = 0;
  for (const double value : values) {
    if (value == 0 || !std::isfinite(value)) continue;
    least = std::min(least, std::abs(value));
    most = std::max(most, std::abs(value));
  }
  const double large = ir::is_half(dtype) ? 1e3 : (dtype == DType::float32 ? 1e6 : 1e8);
  return most >= large || least < ir::round_to(dtype, 1e-4) || most / least > 1e3;
}

void align_right(Texts& texts) {
  std::size_t width = 0;
  for (const std::string& text : texts) width = std::max(width, text.size());
  for (std::string& text : texts) text.insert(0, width - text.size(), ' ');
}

/// With `are_imaginary`, each has a sign and ends in "j".
Texts float_texts(DType dtype, std::span<const double> values, bool are_imaginary) {
  const bool scientific = needs_exponents(dtype, values);
  std::vector<int> decimals;
  decimals.reserve(values.size());
  std::size_t exponent_digits = 0;
  for (const double value : values) {
    decimals.push_back(std::isfinite(value) ? decimals_of(dtype, value, scientific) : 0);
    if (!scientific || !std::isfinite(value)) continue;
    const std::string text = spelled(value, true, decimals.back());
    exponent_digits = std::max(exponent_digits, text.size() - text.find('e') - 2);
  }
  const int most = std::ranges::max(decimals);
  Texts texts;
  for (const double value : values) {
    const int own = scientific || !std::isfinite(value) ? most : decimals[texts.size()];
    std::string text = std::isnan(value) ? "nan" : spelled(value, scientific, own);
    if (const std::size_t e = text.find('e'); e != std::string::npos)
      text.insert(e + 2, exponent_digits - (text.size() - e - 2), '0');
    if (are_imaginary) text = fmt::format("{}{}j", text[0] == '-' ? "" : "+", text);
    texts.push_back(text.append(static_cast<std::size_t>(most - own), ' '));
  }
  align_right(texts);
  return texts;
}

}  // namespace

Texts number_texts(DType dtype, std::span<const std::byte> packed) {
  const std::size_t size = size_of(dtype);
  if (!ir::is_inexact(dtype)) {
    Texts texts;
    for (std::size_t at = 0; at < packed.size(); at += size)
      texts.push_back(integer_at(dtype, &packed[at]));
    align_right(texts);
    return texts;
  }
  const DType part = ir::part_type(dtype);
  const auto parts_from = [&](std::size_t first) {
    std::vector<double> values;
    for (std::size_t at = first; at < packed.size(); at += size)
      values.push_back(float_at(part, &packed[at]));
    return float_texts(part, values, first > 0);
  };
  Texts texts = parts_from(0);
  if (!ir::is_complex(dtype)) return texts;
  for (std::size_t i = 0; const std::string& imaginary : parts_from(size / 2))
    texts[i++] += imaginary;
  return texts;
}

}  // namespace kfuse::runtime
