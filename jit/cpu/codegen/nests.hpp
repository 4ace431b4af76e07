#pragma once

// The loop nests. See `Nest` for what each is for.

#include "jit/cpu/codegen/body.hpp"

namespace kfuse::jit::cpu {

/// A pointwise nest is a resident one with a single pass and no reduction.
void emit_resident_rows(Body& body);
void emit_streamed_rows(Body& body);
void emit_columns(Body& body);
void emit_unrolled(Body& body);
/// Copies the tile of each transposed access into scratch memory, and has the body read it there.
void emit_transposes(Body& body);

/// Emits the whole function.
inline ScratchNeeds emit_kernel(Builder& builder, const ir::Kernel& kernel,
                                const Schedule& schedule) {
  Body body(builder, kernel, schedule);
  if (schedule.transposes()) emit_transposes(body);
  if (schedule.nest == Nest::column) {
    emit_columns(body);
  } else if (schedule.nest == Nest::unrolled) {
    emit_unrolled(body);
  } else if (schedule.nest == Nest::streamed_row) {
    emit_streamed_rows(body);
  } else {
    emit_resident_rows(body);
  }
  if (schedule.bypass_cache) builder.store_fence();
  builder.finish();
  return body.scratch;
}

}  // namespace kfuse::jit::cpu
