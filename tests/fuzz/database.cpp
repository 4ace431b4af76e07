#include "runtime/selection/database.hpp"

#include "tests/fuzz/fuzz.hpp"

#include <kfuse/error.hpp>

void kfuse::test::fuzz(std::string_view input) {
  runtime::Database database;
  try {
    database.merge(runtime::parse_database(input));
  } catch (const Error& error) {
    return require(error.code() == ErrorCode::invalid_argument, "a refusal has its code");
  }
  // Loading a file twice, and saving what that makes, must leave one that can be loaded.
  database.merge(runtime::parse_database(input));
  const std::string saved = runtime::format_database(database.contents());
  require(runtime::format_database(runtime::parse_database(saved)) == saved,
          "a database survives a round trip");
  for (const PerformanceEntry& entry : database.entries())
    require(entry.runs > 0 && entry.seconds >= 0, "an entry has runs and a time");
}
