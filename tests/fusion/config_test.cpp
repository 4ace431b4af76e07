#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

testing::AssertionResult refused(const std::string& json, const std::vector<std::string>& parts) {
  return fails(ErrorCode::invalid_config, parts,
               [&] { std::ignore = FusionConfig::from_json(json); });
}

TEST(Config, Version1OpensWhole) {
  const FusionConfig expected = FusionConfig::disabled()
                                    .with_max_pending_ops(9)
                                    .with_min_fusion_ops(3)
                                    .with_max_fusion_ops(7)
                                    .with_cache(false)
                                    .with_cache_size(5)
                                    .with_cache_bytes(std::int64_t{1} << 40)
                                    .with_advanced_patterns(false)
                                    .with_stats(false)
                                    .with_fuse_by_cost(false);
  EXPECT_EQ(FusionConfig::from_json(R"({"version": 1, "enabled": false, "max_pending_ops": 9,
      "min_fusion_ops": 3, "max_fusion_ops": 7, "cache_enabled": false, "cache_max_entries": 5,
      "cache_max_bytes": 1099511627776, "detect_advanced_patterns": false, "track_stats": false})"),
            expected);
  EXPECT_EQ(FusionConfig::from_json(expected.to_json()), expected);
  EXPECT_THAT(expected.to_json(), HasSubstr("\"version\": 2"));
}

TEST(Config, TheLaterFieldsAreSavedToo) {
  for (const FusionConfig& config :
       {FusionConfig{}.with_contract(true), FusionConfig{}.with_fuse_by_cost(false)}) {
    EXPECT_NE(config, FusionConfig{});
    EXPECT_EQ(FusionConfig::from_json(config.to_json()), config);
  }
}

TEST(Config, DefaultsAreTheDocumentedOnes) {
  EXPECT_EQ(FusionConfig::from_json("{}"),
            (FusionConfig{true, 2048, 2, 1024, true, 1024, 256 << 20, true, true, false, true}));
  EXPECT_EQ(FusionConfig::fixed_limits(),
            (FusionConfig{true, 64, 2, 16, true, 1024, 256 << 20, true, true, false, false}));
}

TEST(Config, Version1KeepsTheLimitsThatItRanUnder) {
  const FusionConfig fixed = FusionConfig::fixed_limits();
  const FusionConfig usual;
  for (const auto& [json, expected] : std::vector<std::pair<std::string, FusionConfig>>{
           {R"({"version": 1, "contract": true})", usual.with_contract(true)},
           {R"({"version": 1, "fuse_by_cost": false})", fixed},
           {R"({"version": 1, "max_fusion_ops": 32})", fixed.with_max_fusion_ops(32)},
           {R"({"max_pending_ops": 8})", fixed.with_max_pending_ops(8)},
           {R"({"fuse_by_cost": true, "max_pending_ops": 1024, "max_fusion_ops": 4})", usual},
           {R"({"fuse_by_cost": true, "max_pending_ops": 1500})", usual.with_max_pending_ops(1500)},
       })
    EXPECT_EQ(FusionConfig::from_json(json), expected) << json;
  EXPECT_TRUE(refused(R"({"fuse_by_cost": true, "max_fusion_ops": 0})", {"max_fusion_ops is 0"}));
}

TEST(Config, Version2IsTakenAsWritten) {
  EXPECT_EQ(
      FusionConfig::from_json(R"({"version": 2, "max_pending_ops": 64, "max_fusion_ops": 16})"),
      FusionConfig{}.with_max_pending_ops(64).with_max_fusion_ops(16));
}

TEST(Config, ALimitThatIsSetBindsWhateverTheCost) {
  const auto launches = [](const FusionConfig& config) {
    const Engine engine(config);
    Tensor x = engine.tensor({0.0F, 1.0F});
    for (int i = 0; i < 96; ++i) {
      x = std::move(x) + 1;
      EXPECT_LE(engine.context().pending_ops(), config.max_pending_ops);
    }
    EXPECT_THAT(numbers(x), ElementsAre(96, 97));
    return engine.stats().kernel_launches;
  };
  EXPECT_EQ(launches({}), 1);
  EXPECT_GE(launches(FusionConfig{}.with_max_fusion_ops(16)), 6);
  EXPECT_GE(launches(FusionConfig{}.with_max_pending_ops(64)), 2);
  EXPECT_GE(launches(FusionConfig::fixed_limits()), 6);
}

TEST(Config, JsonLoadsAsPeopleSaveIt) {
  EXPECT_EQ(FusionConfig::from_json("\xEF\xBB\xBF{\r\n  \"version\": 2,  // more\r\n  "
                                    "\"max_fusion_ops\": 32.0 /* was 16 */\r\n}\r\n"),
            FusionConfig{}.with_max_fusion_ops(32));
}

TEST(Config, BadJsonIsRefusedByName) {
  EXPECT_TRUE(
      refused(R"({"max_fusion_op": 3})", {"unknown key \"max_fusion_op\"", "max_fusion_ops"}));
  EXPECT_TRUE(refused(R"({"enabled": 1})", {"enabled must be true or false, not 1"}));
  EXPECT_TRUE(refused(R"({"max_pending_ops": "8"})", {"max_pending_ops", "\"8\""}));
  EXPECT_TRUE(refused(R"({"max_pending_ops": 1.5})", {"max_pending_ops", "1.5"}));
  EXPECT_TRUE(
      refused(R"({"cache_max_bytes": 18446744073709551615})", {"cache_max_bytes", "fits int64"}));
  EXPECT_TRUE(refused(R"({"enabled": true, "enabled": false})", {"\"enabled\" is given twice"}));
  EXPECT_TRUE(refused(R"({"version": 3, "new": 1})", {"version is 3", "versions 1 to 2"}));
  EXPECT_TRUE(refused(R"({"enabled": )" + std::string(50000, '['),
                      {"\"enabled\" holds an object or a list"}));
  EXPECT_TRUE(refused(R"({"enabled": tru)", {"not valid JSON", "column"}));
  EXPECT_TRUE(refused("[]", {"must be an object"}));
  EXPECT_TRUE(refused(std::string("{\0}\0", 4), {"UTF-16"}));
  EXPECT_TRUE(refused(std::string(70000, ' '), {"limit is 65536"}));
}

TEST(Config, ContradictionsNameTheirFieldsAndChangeNothing) {
  const Engine engine;
  const Tensor pending = engine.arange(0, 2) + 1;
  const FusionConfig base;
  for (const auto& each : std::vector<std::pair<FusionConfig, std::vector<std::string>>>{
           {base.with_max_fusion_ops(16).with_min_fusion_ops(17),
            {"min_fusion_ops (17)", "max_fusion_ops (16)"}},
           {base.with_min_fusion_ops(8).with_max_pending_ops(4),
            {"min_fusion_ops (8)", "max_pending_ops (4)"}},
           {base.with_max_fusion_ops(1025), {"max_fusion_ops is 1025", "1024"}},
           {base.with_max_pending_ops(-1), {"max_pending_ops is -1"}},
           {base.with_cache_size(0), {"cache_max_entries is 0", "cache_enabled"}},
           {base.with_cache_bytes(0), {"cache_max_bytes is 0"}}}) {
    EXPECT_TRUE(
        fails(ErrorCode::invalid_config, each.second, [&] { engine.set_config(each.first); }));
    EXPECT_TRUE(
        fails(ErrorCode::invalid_config, each.second, [&] { const Engine other(each.first); }));
  }
  EXPECT_EQ(engine.config(), base);
  EXPECT_THAT(numbers(pending), ElementsAre(1, 2));
}

}  // namespace
}  // namespace kfuse::test
