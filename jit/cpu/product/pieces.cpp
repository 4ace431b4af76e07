#include "jit/cpu/product/pieces.hpp"

#include <utility>

namespace kfuse::jit::cpu {
namespace {

/// Goes through a range one run at a time: positions that are evenly spaced in some accesses. Those
/// differ only in the axis's last dimension, and in any before it that carry on from there.
/// A window's runs are a few elements long, so it divides only to find the first.
class Runs {
 public:
  Runs(const ir::Arguments& arguments, Range range, std::span<const std::size_t> accesses = {})
      : dimensions_(range.axis.dimensions), count_(range.count), rank_(dimensions_.size()) {
    for (std::size_t i = 0; i < rank_; ++i) extents_[i] = arguments.domain[dimensions_[i]].extent;
    const auto carries_on = [&](std::size_t access) {
      const auto& strides = arguments.maps[access].strides;
      return strides[dimensions_[rank_ - 2]] == strides[dimensions_.back()] * extents_[rank_ - 1];
    };
    for (; rank_ > 1 && !accesses.empty() && std::ranges::all_of(accesses, carries_on); --rank_)
      extents_[rank_ - 2] *= extents_[rank_ - 1];
    std::int64_t position = range.first;
    for (std::size_t i = rank_; i-- > 1;) {
      index_[i] = position < extents_[i] ? position : position % extents_[i];
      position = position < extents_[i] ? 0 : position / extents_[i];
    }
    index_[0] = position;
  }

  /// How many positions come before this run.
  [[nodiscard]] std::int64_t skipped() const { return skipped_; }
  /// 0 after the last.
  [[nodiscard]] std::int64_t length() const {
    const std::int64_t left = count_ - skipped_;
    return rank_ < 2 ? left : std::min(left, extents_[rank_ - 1] - index_[rank_ - 1]);
  }
  /// Of its first position.
  [[nodiscard]] std::int64_t offset(const ir::IndexMap& map) const {
    std::int64_t total = 0;
    for (std::size_t i = 0; i < rank_; ++i)
      total += index_[i] * map.strides[i + 1 < rank_ ? dimensions_[i] : dimensions_.back()];
    return total;
  }

  void next() {
    skipped_ += length();
    for (std::size_t i = rank_; i-- > 1;) {
      index_[i] = 0;
      if (++index_[i - 1] < extents_[i - 1]) return;
    }
  }

 private:
  std::span<const std::size_t> dimensions_;
  std::int64_t count_;
  std::size_t rank_;  // With those that carry on taken as one.
  std::array<std::int64_t, ir::max_dimensions> extents_;
  std::int64_t skipped_ = 0;
  std::array<std::int64_t, ir::max_dimensions> index_;  // By place in `dimensions_`.
};

}  // namespace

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

std::int64_t Pieces::run_length(std::size_t access, Range range) const {
  return Runs(arguments_, range, {&access, 1}).length();
}

Matrix Pieces::locate(std::size_t access, std::int64_t batch, Range outer, Range inner) const {
  const ir::IndexMap& map = arguments_.maps[access];
  std::int64_t address = map.base;
  for (const Range range : {Range{tiling_.batch, batch, 1}, outer, inner})
    address += Runs(arguments_, range).offset(map);
  return {address, outer.axis.stride(map)};
}

void Pieces::run(const ir::Piece& piece, std::int64_t routine, std::int64_t batch, Range outer,
                 Range inner, Matrix buffers, std::int64_t buffer_bytes) const {
  const FrameLayout layout(piece.kernel, tiling_.epilogue);
  const std::size_t source_count = piece.sources.size();
  frame_[routine_word] = routine;
  for (std::size_t i = 0; i < piece.kernel.accesses.size(); ++i) {
    frame_[layout.row_stride(i)] = buffers.stride;
    if (i >= source_count) continue;
    frame_[layout.row_stride(i)] = outer.axis.stride(arguments_.maps[piece.sources[i]]);
    frame_[layout.lane_stride(i)] = inner.axis.stride(arguments_.maps[piece.sources[i]]);
  }
  const Runs matrix(arguments_, {tiling_.batch, batch, 1});
  for (Runs rows(arguments_, outer, piece.sources); (frame_[word::rows] = rows.length()) > 0;
       rows.next()) {
    for (Runs lanes(arguments_, inner, piece.sources); (frame_[word::lanes] = lanes.length()) > 0;
         lanes.next()) {
      for (std::size_t i = 0; i < source_count; ++i) {
        const ir::IndexMap& map = arguments_.maps[piece.sources[i]];
        frame_[layout.base(i)] =
            map.base + matrix.offset(map) + rows.offset(map) + lanes.offset(map);
      }
      std::int64_t buffer =
          buffers.from_row(rows.skipped()).address + lanes.skipped() * tiling_.tile.element_bytes;
      for (std::size_t i = source_count; i < piece.kernel.accesses.size(); ++i)
        frame_[layout.base(i)] = std::exchange(buffer, buffer + buffer_bytes);
      function_(frame_);
    }
  }
}

void Pieces::run_groups(std::size_t factor, std::int64_t routine, std::int64_t batch, Range rows,
                        Range depth, Matrix buffer, Matrix sums) const {
  const ir::Piece& piece = products_.factors[factor];
  const Groups& groups = *tiling_.groups;  // NOLINT(*-optional-access): it unpacks groups
  const FrameLayout layout(piece.kernel, tiling_.epilogue);
  const std::size_t last = piece.sources.size();
  const std::int64_t bytes = tiling_.tile.element_bytes;
  frame_[routine_word] = routine;
  frame_[word::lanes] = depth.count / groups.size();
  frame_[word::chunk] = arguments_.domain[groups.run].extent * bytes;
  frame_[word::total_bytes] = sums.stride;
  frame_[layout.row_stride(last)] = buffer.stride;
  frame_[layout.lane_stride(last)] =
      groups.words_for(groups.outer != no_dimension ? groups.size() : groups.run_length) * bytes;
  const Runs matrix(arguments_, {tiling_.batch, batch, 1});
  const std::int64_t first_group = depth.first / groups.size();
  for (Runs some(arguments_, rows, piece.sources); (frame_[word::rows] = some.length()) > 0;
       some.next()) {
    for (std::size_t i = 0; i < last; ++i) {
      const ir::IndexMap& map = arguments_.maps[piece.sources[i]];
      frame_[layout.base(i)] =
          map.base + matrix.offset(map) + some.offset(map) + first_group * groups.stride(map);
      frame_[layout.row_stride(i)] = rows.axis.stride(map);
      frame_[layout.lane_stride(i)] = groups.stride(map);
    }
    frame_[layout.base(last)] = buffer.from_row(sums.address != 0 ? 0 : some.skipped()).address;
    frame_[word::totals] = sums.address + some.skipped() * bytes;
    function_(frame_);
  }
}

void Pieces::take_dots(std::size_t factor, std::int64_t batch, Range rows, Matrix lanes,
                       std::int64_t count, Matrix sums) const {
  for (std::int64_t done = 0; done < count; done += Groups::most_dots) {
    run_groups(factor, routine::dots_of(factor, std::min(count - done, Groups::most_dots)), batch,
               rows, {tiling_.depth, 0, tiling_.depth.extent}, lanes.from_row(done),
               sums.from_row(done));
  }
}

void Pieces::evaluate(std::size_t factor, std::int64_t batch, Range outer, Range inner,
                      Matrix to) const {
  if (tiling_.goes_by_groups(factor)) {
    return run_groups(factor, routine::first_factor + static_cast<std::int64_t>(factor), batch,
                      outer, inner, to, {});
  }
  run(products_.factors[factor], routine::first_factor + static_cast<std::int64_t>(factor), batch,
      outer, inner, to, 0);
}

void Pieces::finish(std::int64_t batch, Range outer, Range inner, Matrix sums,
                    std::int64_t term_bytes) const {
  run(products_.epilogue, routine::epilogue, batch, outer, inner, sums, term_bytes);
}

}  // namespace kfuse::jit::cpu
