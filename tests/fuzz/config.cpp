#include "tests/fuzz/fuzz.hpp"

#include <kfuse/config.hpp>
#include <kfuse/error.hpp>

void kfuse::test::fuzz(std::string_view input) {
  FusionConfig config;
  try {
    config = FusionConfig::from_json(input);
  } catch (const Error& error) {
    return require(error.code() == ErrorCode::invalid_config, "a refusal has its code");
  }
  require(FusionConfig::from_json(config.to_json()) == config, "a config survives a round trip");
}
