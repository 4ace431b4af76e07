#include "jit/cpu/cores.hpp"

#include "tests/support/scoped.hpp"

#include <fstream>
#include <map>

namespace kfuse::test {
namespace {

std::optional<int> quota_with(const std::string& groups,
                              const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  const auto write = [&](const std::string& name, const std::string& text) {
    create_directories((root.path / name).parent_path());
    std::ofstream(root.path / name) << text << '\n';
  };
  write("proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write("sys/fs/cgroup/" + name, text);
  return jit::cpu::cgroup_quota(root.path);
}

TEST(Cores, TheTightestQuotaOfTheCgroupAndThoseAboveItHolds) {
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "50000 100000"}}), 1);
  EXPECT_EQ(quota_with("0::/a/b", {{"a/cpu.max", "250000 100000"}, {"a/b/cpu.max", "8 1"}}), 3);
  const std::string version_1 = "5:cpuset:/\n4:cpu,cpuacct:/docker/1\n0::/";
  for (const auto& [time, cores] : {std::pair("-1", std::optional<int>()), {"400000", 4}}) {
    EXPECT_EQ(quota_with(version_1,
                         {{"cpu/cpu.cfs_quota_us", time}, {"cpu/cpu.cfs_period_us", "100000"}}),
              cores);
  }
}

TEST(Cores, TheCachesAreThoseThatTheFirstCoreLists) {
  const TemporaryFolder root;
  EXPECT_TRUE(jit::cpu::cache_sizes(root.path).empty());
  for (int index = 0; const char* size : {"48K", "32K", "36608K"}) {
    const auto folder =
        root.path / ("sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index++));
    create_directories(folder);
    std::ofstream(folder / "size") << size << '\n';
  }
  EXPECT_EQ(jit::cpu::cache_sizes(root.path),
            (std::vector<std::int64_t>{48 << 10, 32 << 10, 36608 << 10}));
}

}  // namespace
}  // namespace kfuse::test
