#pragma once

#include <cstdint>
#include <ostream>
#include <string>

namespace kfuse {

/// Where a tensor lies and its ops run.
struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  [[nodiscard]] static constexpr Device cpu() { return {}; }
  /// The GPUs are numbered as the driver numbers them, after `CUDA_VISIBLE_DEVICES`.
  [[nodiscard]] static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }

  bool operator==(const Device&) const = default;
};

/// "cpu", or "cuda:0".
inline std::string to_string(Device device) {
  if (device == Device::cpu()) return "cpu";
  return (device.kind == Device::Kind::cpu ? "cpu:" : "cuda:") + std::to_string(device.index);
}

inline std::ostream& operator<<(std::ostream& out, Device device) {
  return out << to_string(device);
}

}  // namespace kfuse
