#pragma once

#include "runtime/selection/place.hpp"

#include <kfuse/selection.hpp>

namespace kfuse::runtime {

/// Times a few kernels there, the same for every kind of place. It uses an engine of its own, so
/// that the user's stats, caches and profiles see nothing of it. Nothing if the place cannot run
/// them.
std::optional<DeviceScore> calibrate(const Place& place, EngineOptions options);

}  // namespace kfuse::runtime
