// The store by itself, and as the engine's disk cache.

#include "cache/disk_store.hpp"

#include "jit/build_id.hpp"
#include "tests/support/scoped.hpp"
#include "tests/support/support.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

namespace kfuse::test {
namespace {

namespace fs = std::filesystem;
using cache::DiskStore;

std::vector<fs::path> entries_in(const fs::path& folder) {
  std::vector<fs::path> entries;
  for (const auto& each : fs::recursive_directory_iterator(folder)) {
    if (each.is_regular_file() && each.path().filename() != "tally") entries.push_back(each);
  }
  return entries;
}

pid_t in_a_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work() ? 0 : 1);
  return child;
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

class Disk : public testing::Test {
 protected:
  [[nodiscard]] fs::path only_entry() const { return entries_in(folder.path).at(0); }

  TemporaryFolder folder;
  DiskStore store{folder.path / "made" / "for it", 40 << 12};
};

TEST_F(Disk, KeepsBytesByKeyForThisUserAlone) {
  const std::string key("a\0b", 3);
  const std::string value("\0\n\xff", 3);
  EXPECT_EQ(store.read(key), std::nullopt);
  store.write(key, value);
  EXPECT_EQ(store.read(key), value);
  EXPECT_EQ(store.read("a"), std::nullopt);
  for (const auto& each : fs::recursive_directory_iterator(folder.path))
    EXPECT_EQ(each.status().permissions() & ~fs::perms::owner_all, fs::perms::none) << each;
}

TEST_F(Disk, AnyDamageToAnEntryIsAMissThatAWriteMends) {
  store.write("key", "value");
  const fs::path entry = only_entry();
  const std::string whole = DiskStore::seal("key", "value");
  std::vector<std::string> damaged = {whole + "x", DiskStore::seal("kez", "value"),
                                      std::string(1 << 20, 'x')};
  for (std::size_t i = 0; i < whole.size(); ++i) {
    damaged.push_back(whole.substr(0, i));
    damaged.emplace_back(whole)[i] ^= 1;
  }
  for (const std::string& bytes : damaged) {
    std::ofstream(entry, std::ios::binary) << bytes;
    ASSERT_EQ(store.read("key"), std::nullopt);
    store.write("key", "value");
    ASSERT_EQ(store.read("key"), "value");
  }
}

TEST_F(Disk, WhatAnotherUserCouldHaveWrittenIsAMiss) {
  store.write("key", "value");
  const fs::path entry = only_entry();
  for (const fs::path& path : {entry, entry.parent_path()}) {
    fs::permissions(path, fs::perms::others_write, fs::perm_options::add);
    EXPECT_EQ(store.read("key"), std::nullopt);
    fs::permissions(path, fs::perms::others_write, fs::perm_options::remove);
    if (chown(path.c_str(), geteuid() + 1, getegid()) == 0) {  // Only root may.
      EXPECT_EQ(store.read("key"), std::nullopt);
      ASSERT_EQ(chown(path.c_str(), geteuid(), getegid()), 0);
    }
    EXPECT_EQ(store.read("key"), "value");
  }
  fs::rename(entry, folder.path / "elsewhere");
  fs::create_symlink(folder.path / "elsewhere", entry);
  EXPECT_EQ(store.read("key"), std::nullopt);
  fs::remove(entry);
  ASSERT_EQ(mkfifo(entry.c_str(), 0600), 0);
  EXPECT_EQ(store.read("key"), std::nullopt);
}

TEST_F(Disk, AFolderThatCannotBeWrittenKeepsNothingAndFailsNothing) {
  std::ofstream(folder.path / "file") << "mine";
  for (const fs::path& path :
       {folder.path / "file", fs::path("/proc/no such folder"), fs::path()}) {
    const DiskStore blocked(path, 1 << 20);
    blocked.write("key", "value");
    EXPECT_EQ(blocked.read("key"), std::nullopt);
  }
  const auto with_no_room = [&] {
    const rlimit tiny{100, 100};
    setrlimit(RLIMIT_FSIZE, &tiny);
    store.write("key", std::string(200, 'x'));
    return !store.read("key");
  };
  EXPECT_EQ(status_of(in_a_child(with_no_room)), 0);
}

TEST_F(Disk, StaysWithinItsBoundAndKeepsWhatIsInUse) {
  store.write("used", "value");
  std::ofstream(folder.path / "made" / "for it" / "notes that are the user's own.txt") << "mine";
  for (int i = 0; i < 100; ++i) {
    // File times are coarse, so all are aged instead of waiting.
    for (const fs::path& entry : entries_in(folder.path))
      last_write_time(entry, last_write_time(entry) - std::chrono::seconds(1));
    ASSERT_EQ(store.read("used"), "value");
    store.write(std::to_string(i), "value");
    ASSERT_LE(entries_in(folder.path).size(), 41);
  }
  EXPECT_EQ(store.read("70"), "value");
  EXPECT_EQ(store.read("50"), std::nullopt);
  EXPECT_TRUE(exists(folder.path / "made" / "for it" / "notes that are the user's own.txt"));
  store.write("huge", std::string(1 << 20, 'x'));
  EXPECT_EQ(store.read("huge"), std::nullopt);
  EXPECT_EQ(store.read("used"), "value");
}

TEST_F(Disk, AWriterThatIsKilledLeavesTheOldValueOrTheNew) {
  const std::array values = {std::string(30'000, 'a'), std::string(30'000, 'b')};
  const DiskStore roomy(folder.path, 1 << 30);
  roomy.write("key", values[0]);
  for (int round = 0; round < 20; ++round) {
    const pid_t child = in_a_child([&] {
      for (std::size_t i = 0; i < 1'000'000; ++i) roomy.write("key", values[i % 2]);
      return true;
    });
    std::this_thread::sleep_for(std::chrono::microseconds(500 + 137 * round));
    kill(child, SIGKILL);
    EXPECT_NE(status_of(child), 0);
    EXPECT_EQ(std::ranges::count(values, roomy.read("key")), 1);
  }
}

/// Three kernels, in one plan.
bool computes(const Engine& engine) {
  const Tensor x = engine.tensor({1.0F, 2.0F, 3.0F, 4.0F}, {2, 2});
  const Tensor y = sum(x - max(x * sum(x), 0), 1);
  return y.to_vector<float>() == std::vector<float>{-67, -63};
}

TEST_P(OnEveryBackend, ANewEngineFindsTheKernelsOnDisk) {
  const TemporaryFolder folder;
  const ScopedVariable variable("KFUSE_CACHE_DIR", folder.path);
  const auto counts = [&](const Engine& fresh) {
    EXPECT_TRUE(computes(fresh));
    const FusionStatsSnapshot stats = fresh.stats();
    return std::array{stats.cache_misses, stats.compilations, stats.disk_cache_hits};
  };
  const FusionConfig uncached = FusionConfig{}.with_cache(false);
  EXPECT_THAT(counts(make_engine(GetParam(), uncached)), ElementsAre(3, 3, 0));
  EXPECT_TRUE(is_empty(folder.path));
  EXPECT_THAT(counts(make_engine(GetParam())), ElementsAre(3, 3, 0));
  EXPECT_THAT(counts(make_engine(GetParam())), ElementsAre(3, 0, 3));
  EXPECT_THAT(counts(make_engine(GetParam(), uncached)), ElementsAre(3, 3, 0));
  fs::resize_file(entries_in(folder.path).at(0), 500);
  EXPECT_THAT(counts(make_engine(GetParam())), ElementsAre(3, 1, 2));
  // These two differ on any processor, and the host is like one of them at most.
  EXPECT_GE(counts(make_engine(Machine::baseline))[1] + counts(make_engine(Machine::wide))[1], 3);
}

TEST_F(OnTheStandIn, CardsThatAreAlikeShareTheirKernelsOnDisk) {
  const TemporaryFolder folder;
  const ScopedVariable variable("KFUSE_CACHE_DIR", folder.path);
  const auto compilations_on = [](int index) {
    const Engine rank({}, {.device = Device::cuda(index)});
    EXPECT_TRUE(computes(rank));
    return rank.stats().compilations;
  };
  EXPECT_EQ(compilations_on(0), 3);
  driver->set_second_card(stand_in::SecondCard::twin);
  EXPECT_EQ(compilations_on(1), 0);
  const Engine both = make_engine(Machine::cuda);
  for (const int index : {0, 1}) {
    const Context::Scope scope(both.context(Device::cuda(index)));
    EXPECT_TRUE(computes(both));
  }
  driver->set_second_card(stand_in::SecondCard::sm_75);
  EXPECT_EQ(compilations_on(1), 3);
}

TEST_F(Disk, TheEnginesKeysHaveTheBuildInThem) {
  const ScopedVariable variable("KFUSE_CACHE_DIR", folder.path);
  ASSERT_TRUE(computes(Engine()));
  ASSERT_GE(jit::build_id().size(), 8);
  std::ifstream file(only_entry(), std::ios::binary);
  EXPECT_THAT(std::string(std::istreambuf_iterator(file), {}), HasSubstr(jit::build_id()));
}

TEST_F(Disk, EightProcessesShareAnEmptyCache) {
  const ScopedVariable variable("KFUSE_CACHE_DIR", folder.path);
  std::array<pid_t, 8> children{};
  for (pid_t& child : children) child = in_a_child([] { return computes(Engine()); });
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
  EXPECT_EQ(entries_in(folder.path).size(), 3);
  const Engine engine;
  EXPECT_TRUE(computes(engine));
  EXPECT_EQ(engine.stats().compilations, 0);
}

TEST_F(Disk, IsInTheUsersCacheFolderByDefault) {
  const ScopedVariable restored("KFUSE_CACHE_DIR", "");
  unsetenv("KFUSE_CACHE_DIR");
  const ScopedVariable home("HOME", folder.path);
  for (const auto& [xdg, expected] : {std::pair<std::string, std::string>("", ".cache/kfuse"),
                                      {folder.path / "xdg", "xdg/kfuse"}}) {
    const ScopedVariable variable("XDG_CACHE_HOME", xdg);
    EXPECT_TRUE(computes(Engine()));
    EXPECT_EQ(entries_in(folder.path / expected).size(), 3);
  }
  const ScopedVariable bound("KFUSE_CACHE_DIR_MAX_BYTES", "1G");
  EXPECT_TRUE(
      fails(ErrorCode::invalid_config, {"KFUSE_CACHE_DIR_MAX_BYTES", "1G"}, [] { Engine(); }));
}

TEST(Compiling, APlansMissingKernelsAreSharedOutAmongThreads) {
  std::vector<std::uint64_t> compiled_after_each;
  std::optional<Engine> engine;
  const auto run = [&](int count, const std::function<void(int)>& body) {
    std::vector<std::jthread> threads(static_cast<std::size_t>(count));
    for (int i = 0; std::jthread & thread : threads) thread = std::jthread(body, i++);
    threads.clear();
    compiled_after_each.push_back(engine->stats().compilations);
  };
  // With room for one, each still compiles once.
  engine.emplace(FusionConfig{}.with_cache_size(1), EngineOptions{.parallel_for = {4, run}});
  EXPECT_TRUE(computes(*engine));
  EXPECT_THAT(compiled_after_each, ElementsAre(3));
  EXPECT_EQ(engine->stats().compilations, 3);
  EXPECT_EQ(engine->stats().cache_hits, 0);
}

}  // namespace
}  // namespace kfuse::test
