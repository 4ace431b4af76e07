#include "jit/cuda/driver/library_search.hpp"

#include <dlfcn.h>
#include <glob.h>

#include <cstdlib>
#include <sstream>

namespace kfuse::jit::cuda {
namespace {

using Path = std::filesystem::path;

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

/// Where pip may have put packages: beside this library, and under each Python in reach.
std::vector<Path> package_folders() {
  std::vector<Path> folders = folders_in("PYTHONPATH");
  if (Dl_info self;
      dladdr(reinterpret_cast<const void*>(&folders_in), &self) != 0 && self.dli_fname[0] == '/')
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

std::vector<std::string> library_candidates(LibraryName name, const Path& given) {
  std::vector<std::string> found;
  std::vector<std::string> files;
  for (const std::string_view version : name.versions) {
    if (!version.empty()) files.push_back(std::string(name.stem).append(version));
  }
  const auto add_folder = [&](const Path& folder) {
    for (const std::string& each : files) {
      const Path file = folder / each;
      if (std::error_code unreadable; exists(file, unreadable)) found.push_back(file);
    }
  };
  if (!given.empty()) {
    add_folder(given);
    if (found.empty()) found.push_back(given);
    return found;
  }
  // A bare name gives the copy that the host has loaded, if it has one.
  found = files;
  std::vector<Path> toolkits;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    for (const Path& folder : folders_in(variable)) toolkits.push_back(folder);
  }
  toolkits.insert(toolkits.end(), {"/usr/local/cuda", "/opt/cuda"});
  for (const Path& toolkit : toolkits) {
    add_folder(toolkit / "lib64");
    add_folder(toolkit / "lib");
  }
  for (const Path& packages : package_folders()) {
    add_folder(packages / "nvidia/cu13/lib");
    add_folder(packages / "nvidia" / name.package / "lib");
  }
  return found;
}

}  // namespace kfuse::jit::cuda
