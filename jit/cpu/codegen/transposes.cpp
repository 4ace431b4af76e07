// Turns the tile of a transposed operand the right way round, a square of vectors at a time.

#include "jit/cpu/codegen/nests.hpp"

namespace kfuse::jit::cpu {

void emit_transposes(Body& body) {
  Builder& builder = body.builder;
  const Val pitch = body[word::slot_bytes];
  // A tile is never smaller than a square, so the last square can step back to fit.
  const auto for_squares = [&](Val extent, const std::function<void(Val)>& visit) {
    builder.count(builder.index(0), extent, builder.index(body.width),
                  [&](Val start) { visit(at_most(start, extent - body.width)); });
  };
  for (std::size_t access = 0; access < body.kernel.accesses.size(); ++access) {
    if (body.walk(access) != Walk::transposed) continue;
    const Type type{memory_kind(body.kernel.accesses[access].dtype), body.width};
    const std::int64_t size = type.element_bytes();
    const Val tile = body.new_slot(size);
    const Val lane_stride = body[body.layout.lane_stride(access)];
    for_squares(body[word::lanes], [&](Val lane) {
      for_squares(body[word::rows], [&](Val row) {
        Vals square;
        Val from = body.entry().bases[access] + lane * lane_stride + row * size;
        for (unsigned i = 0; i < body.width; ++i, from = from + lane_stride)
          square.push_back(builder.load(type, from));
        Val to = tile + row * pitch + lane * size;
        for (const Val& turned : transposed(square)) {
          builder.store(turned, to);
          to = to + pitch;
        }
      });
    });
    body.redirect(access, tile, pitch);
  }
}

}  // namespace kfuse::jit::cpu
