#pragma once

/// Marks what the shared library exports. Everything else, LLVM included, is hidden.
#define KFUSE_API __attribute__((visibility("default")))
