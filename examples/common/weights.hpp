#pragma once

#include <kfuse/kfuse.hpp>

#include <nlohmann/json.hpp>

#include <filesystem>
#include <memory>
#include <string>

namespace example {

/// A safetensors file, mapped into memory. Its tensors are borrowed, and keep the mapping alive.
class Weights {
 public:
  explicit Weights(std::filesystem::path path);

  /// In the file's dtype. Throws if the tensor is missing or has another shape.
  [[nodiscard]] kfuse::Tensor get(const kfuse::Engine& engine, const std::string& name,
                                  const kfuse::Shape& shape) const;

 private:
  void check_entry(const std::string& name, const nlohmann::json& entry) const;

  std::filesystem::path path_;
  std::shared_ptr<const char> mapping_;
  const char* data_ = nullptr;
  std::uint64_t data_bytes_ = 0;
  nlohmann::json index_;
};

}  // namespace example
