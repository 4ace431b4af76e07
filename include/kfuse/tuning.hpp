#pragma once

// What `Engine::tune` found.

#include <kfuse/export.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace kfuse {

/// One kernel, at one set of shapes and strides.
struct TunedKernel {
  std::string name;
  std::string device;
  std::int64_t elements = 0;
  std::string change;  ///< From the usual schedule, such as "tile +1". Empty if that was the best.
  std::int64_t candidates = 0;  ///< That were tried. 0 if the winner was known already.
  std::int64_t rejected =
      0;  ///< Of those, for lack of memory or a library, or results that did not agree.
  double usual_seconds = 0;  ///< Both are from when it was timed.
  double seconds = 0;
};

struct KFUSE_API TuningReport {
  std::vector<TunedKernel> kernels;  ///< In the order that they first ran.

  [[nodiscard]] std::string to_string() const;
};

}  // namespace kfuse
