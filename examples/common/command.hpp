#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <string>

namespace example {

/// A mistake on the command line.
struct UsageError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// One that is not negative.
template <class Number>
Number parse_number(const std::string& text, const char* what) {
  Number number = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr == end && number >= 0) return number;
  throw UsageError(fmt::format("\"{}\" is not {}", text, what));
}

/// Gives the exit status.
inline int run_command(const char* name, const char* usage, std::span<char*> args,
                       void (*run)(std::span<char*>)) {
  try {
    if (std::ranges::any_of(args,
                            [](std::string_view arg) { return arg == "--help" || arg == "-h"; })) {
      std::fputs(usage, stdout);
    } else {
      run(args);
    }
    return 0;
  } catch (const UsageError& error) {
    std::fprintf(stderr, "%s: %s\n\n%s", name, error.what(), usage);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name, error.what());
  }
  return 1;
}

}  // namespace example
