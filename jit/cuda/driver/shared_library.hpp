#pragma once

#include "ir/fail.hpp"

#include <dlfcn.h>

#include <string>

namespace kfuse::jit::cuda {

/// One of NVIDIA's libraries. It is never closed: they start threads and register exit handlers.
class SharedLibrary {
 public:
  SharedLibrary(std::string_view what, std::string path)
      : what_(what), path_(std::move(path)), handle_(dlopen(path_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr)
      ir::fail(ErrorCode::device_unavailable, "{} could not be loaded: {}", what_, dlerror());
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool has(const char* symbol) const { return dlsym(handle_, symbol) != nullptr; }

  template <class Function>
  void find(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, symbol));
    if (function != nullptr) return;
    ir::fail(ErrorCode::device_unavailable, "{} is not {}, or is too old: it has no {}", path_,
             what_, symbol);
  }

 private:
  std::string_view what_;
  std::string path_;
  void* handle_;
};

}  // namespace kfuse::jit::cuda
