#include "jit/cpu/cores.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

namespace kfuse::jit::cpu {
namespace {

/// Wheels bring copies of their own, under names such as libgomp-a34b3233.so.1.
std::vector<const char*> openmp_libraries() {
  std::vector<const char*> paths;
  const auto note = [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
    const std::string_view path = library->dlpi_name;
    const std::string_view name = path.substr(path.rfind('/') + 1);
    if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp"))
      static_cast<std::vector<const char*>*>(list)->push_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &paths);
  return paths;
}

/// In cores, or 0 for none, which version 2 writes as "max" and version 1 as -1.
double quota_of(const std::string& folder, bool is_version_2) {
  double time = 0;
  double period = 0;
  if (is_version_2) {
    std::ifstream(folder + "/cpu.max") >> time >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> time;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? time / period : 0;
}

int allowed_cores() {
  if (const std::optional<BindingOpenMp> openmp = find_binding_openmp()) return openmp->cores;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

}  // namespace

std::optional<BindingOpenMp> find_binding_openmp() {
  for (const char* path : openmp_libraries()) {
    void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    const auto ask = [&](const char* name) {
      auto* function = reinterpret_cast<int (*)()>(dlsym(library, name));
      return function != nullptr ? function() : 0;
    };
    auto* parallel = reinterpret_cast<detail::OpenMpParallel*>(dlsym(library, "GOMP_parallel"));
    // It is left open, since its threads are about to be used.
    if (parallel != nullptr && ask("omp_get_proc_bind") != 0)
      return BindingOpenMp{parallel, std::max(ask("omp_get_num_procs"), 1)};
    dlclose(library);
  }
  return std::nullopt;
}

std::optional<int> cgroup_quota(const std::string& root) {
  std::optional<int> tightest;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Those above count too. A container may see only its own, at the top.
    for (std::filesystem::path path = group;; path = path.parent_path()) {
      if (const double quota = quota_of(mount + path.string(), is_version_2); quota > 0)
        tightest = static_cast<int>(std::min<double>(std::ceil(quota), tightest.value_or(1 << 20)));
      if (!path.has_relative_path()) break;
    }
  }
  return tightest;
}

int usable_cores() {
  const int allowed = allowed_cores();
  return std::min(allowed, cgroup_quota().value_or(allowed));
}

std::vector<std::int64_t> cache_sizes(const std::string& root) {
  std::vector<std::int64_t> sizes;
  for (int index = 0;; ++index) {
    std::ifstream file(root + "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index) +
                       "/size");
    std::int64_t kibibytes = 0;
    if (!(file >> kibibytes)) return sizes;
    sizes.push_back(kibibytes << 10);
  }
}

}  // namespace kfuse::jit::cpu
