#include "jit/cuda/driver/nvrtc_search.hpp"

#include <dlfcn.h>
#include <glob.h>

#include <array>
#include <cstdlib>
#include <sstream>

namespace kfuse::jit::cuda {
namespace {

using Path = std::filesystem::path;

constexpr std::array file_names = {"libnvrtc.so.13", "libnvrtc.so.12"};

/// The absolute folders in a variable that is a list such as PATH. Code is never loaded from
/// wherever the process happens to have been started.
std::vector<Path> folders_in(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream list(value != nullptr ? value : "");
  std::vector<Path> folders;
  for (std::string folder; std::getline(list, folder, ':');) {
    if (folder.starts_with('/')) folders.push_back((Path(folder) / "").parent_path());
  }
  return folders;
}

void add_folder(const Path& folder, std::vector<std::string>& found) {
  for (const char* name : file_names) {
    std::error_code unreadable;
    if (exists(folder / name, unreadable)) found.push_back(folder / name);
  }
}

/// Where pip may have put packages: beside this library, and under each Python in reach.
std::vector<Path> package_folders() {
  std::vector<Path> folders = folders_in("PYTHONPATH");
  if (Dl_info self; dladdr(&file_names, &self) != 0 && self.dli_fname[0] == '/')
    folders.push_back(Path(self.dli_fname).parent_path().parent_path());
  std::vector<Path> prefixes = folders_in("VIRTUAL_ENV");
  for (const Path& folder : folders_in("PATH")) prefixes.push_back(folder.parent_path());
  for (const Path& home : folders_in("HOME")) prefixes.push_back(home / ".local");
  for (const Path& prefix : prefixes) {
    glob_t matches{};
    if (glob((prefix / "lib/python3*/*-packages").c_str(), 0, nullptr, &matches) == 0)
      folders.insert(folders.end(), matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
    globfree(&matches);
  }
  return folders;
}

}  // namespace

std::vector<std::string> nvrtc_candidates(const Path& given) {
  std::vector<std::string> found;
  if (!given.empty()) {
    add_folder(given, found);
    if (found.empty()) found.push_back(given);
    return found;
  }
  // A bare name gives the copy that the host has loaded, if it has one.
  found.assign(file_names.begin(), file_names.end());
  std::vector<Path> toolkits;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    for (const Path& folder : folders_in(variable)) toolkits.push_back(folder);
  }
  toolkits.insert(toolkits.end(), {"/usr/local/cuda", "/opt/cuda"});
  for (const Path& toolkit : toolkits) {
    add_folder(toolkit / "lib64", found);
    add_folder(toolkit / "lib", found);
  }
  for (const Path& packages : package_folders()) {
    add_folder(packages / "nvidia/cu13/lib", found);
    add_folder(packages / "nvidia/cuda_nvrtc/lib", found);
  }
  return found;
}

}  // namespace kfuse::jit::cuda
