#pragma once

// The whole public API.

#include <kfuse/version.h>
#include <kfuse/build.hpp>
#include <kfuse/config.hpp>
#include <kfuse/cuda.hpp>
#include <kfuse/device.hpp>
#include <kfuse/dlpack.hpp>
#include <kfuse/dtype.hpp>
#include <kfuse/engine.hpp>
#include <kfuse/error.hpp>
#include <kfuse/host.hpp>
#include <kfuse/launch_record.hpp>
#include <kfuse/monitor.hpp>
#include <kfuse/occupancy.hpp>
#include <kfuse/ops.hpp>
#include <kfuse/profiler.hpp>
#include <kfuse/program.hpp>
#include <kfuse/scalar.hpp>
#include <kfuse/selection.hpp>
#include <kfuse/shape.hpp>
#include <kfuse/stats.hpp>
#include <kfuse/tensor.hpp>
#include <kfuse/tuning.hpp>
