#pragma once

// How much of the machine this process may use.

#include <kfuse/detail/openmp.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kfuse::jit::cpu {

/// An OpenMP runtime that was told to bind threads, as by OMP_PROC_BIND. It has bound the main
/// thread to one core, and with it every thread that starts from there, but for its own.
struct BindingOpenMp {
  detail::OpenMpParallel* parallel;
  int cores;  ///< Those that the process had before.
};
std::optional<BindingOpenMp> find_binding_openmp();

/// The tightest CPU quota of this process's cgroups, rounded up to whole cores. Tests give a folder
/// that stands for the root.
std::optional<int> cgroup_quota(const std::string& root = "");

int usable_cores();

/// The first core's caches, from the nearest. The C library would give the sum of a package's last.
std::vector<std::int64_t> cache_sizes(const std::string& root = "");

}  // namespace kfuse::jit::cpu
