#include "jit/cpu/product/pieces.hpp"

namespace kfuse::jit::cpu {

Pieces::Pieces(const ir::Products& products, const ir::Arguments& arguments, const Tiling& tiling,
               KernelFunction function, std::int64_t* frames, ir::IndexFault& fault)
    : products_(products),
      arguments_(arguments),
      tiling_(tiling),
      function_(function),
      frame_(frames) {
  frame_[word::fault] = address_of(&fault);
  // It is the same for every piece.
  const std::size_t first_param = FrameLayout(products.epilogue.kernel, tiling.epilogue).param(0);
  std::ranges::copy(arguments.params, frame_ + first_param);
}

std::int64_t Pieces::words(const ir::Products& products, const Tiling& tiling) {
  std::size_t most = FrameLayout(products.epilogue.kernel, tiling.epilogue).size();
  for (const ir::Piece& factor : products.factors)
    most = std::max(most, FrameLayout(factor.kernel, tiling.epilogue).size());
  return static_cast<std::int64_t>(most);
}

std::int64_t Pieces::offset(const ir::IndexMap& map, const Axis& axis,
                            std::int64_t position) const {
  std::int64_t total = 0;
  for (std::size_t i = axis.dimensions.size(); i-- > 1;) {
    const std::int64_t extent = arguments_.domain[axis.dimensions[i]].extent;
    total += position % extent * map.strides[axis.dimensions[i]];
    position /= extent;
  }
  return axis.dimensions.empty() ? 0 : total + position * map.strides[axis.dimensions[0]];
}

std::int64_t Pieces::run_length(Range range, std::int64_t skipped) const {
  if (range.axis.dimensions.size() < 2) return range.count - skipped;
  const std::int64_t extent = arguments_.domain[range.axis.dimensions.back()].extent;
  return std::min(range.count - skipped, extent - (range.first + skipped) % extent);
}

Matrix Pieces::locate(std::size_t access, std::int64_t batch, Range outer, Range inner) const {
  const ir::IndexMap& map = arguments_.maps[access];
  return {map.base + offset(map, tiling_.batch, batch) + offset(map, outer.axis, outer.first) +
              offset(map, inner.axis, inner.first),
          outer.axis.stride(map)};
}

void Pieces::run(const ir::Piece& piece, std::int64_t routine, std::int64_t batch, Range outer,
                 Range inner, Matrix buffers, std::int64_t buffer_bytes) const {
  const FrameLayout layout(piece.kernel, tiling_.epilogue);
  frame_[routine_word] = routine;
  for (std::int64_t row = 0; row < outer.count; row += frame_[word::rows]) {
    frame_[word::rows] = run_length(outer, row);
    for (std::int64_t lane = 0; lane < inner.count; lane += frame_[word::lanes]) {
      frame_[word::lanes] = run_length(inner, lane);
      Matrix buffer{buffers.address + row * buffers.stride + lane * tiling_.tile.element_bytes,
                    buffers.stride};
      for (std::size_t i = 0; i < piece.kernel.accesses.size(); ++i) {
        Matrix place = buffer;
        if (i < piece.sources.size()) {
          place = locate(piece.sources[i], batch, outer.part(row, 1), inner.part(lane, 1));
          frame_[layout.lane_stride(i)] = inner.axis.stride(arguments_.maps[piece.sources[i]]);
        } else {
          buffer.address += buffer_bytes;
        }
        frame_[layout.base(i)] = place.address;
        frame_[layout.row_stride(i)] = place.stride;
      }
      function_(frame_);
    }
  }
}

void Pieces::evaluate(std::size_t factor, std::int64_t batch, Range outer, Range inner,
                      Matrix to) const {
  run(products_.factors[factor], routine::first_factor + static_cast<std::int64_t>(factor), batch,
      outer, inner, to, 0);
}

void Pieces::finish(std::int64_t batch, Range outer, Range inner, Matrix sums,
                    std::int64_t term_bytes) const {
  run(products_.epilogue, routine::epilogue, batch, outer, inner, sums, term_bytes);
}

}  // namespace kfuse::jit::cpu
