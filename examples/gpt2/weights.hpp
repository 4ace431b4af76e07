#pragma once

#include "array.hpp"

#include <nlohmann/json.hpp>

#include <filesystem>
#include <memory>
#include <string>

namespace gpt2 {

/// A safetensors file, mapped into memory. Its tensors are borrowed, and keep the mapping alive.
class Weights {
 public:
  explicit Weights(std::filesystem::path path);

  /// Throws if the tensor is missing or has another shape.
  [[nodiscard]] Array get(const std::string& name, const Shape& shape) const;

 private:
  void check_entry(const std::string& name, const nlohmann::json& entry) const;

  std::filesystem::path path_;
  std::shared_ptr<const char> mapping_;
  const char* data_ = nullptr;
  std::uint64_t data_bytes_ = 0;
  nlohmann::json index_;
};

}  // namespace gpt2
