#include "jit/cpu/loops.hpp"

#include "jit/cpu/codegen/nests.hpp"
#include "jit/cpu/sharing.hpp"

#include <array>

namespace kfuse::jit::cpu {
namespace {

constexpr std::int64_t stack_scratch_bytes = 24 << 10;

std::int64_t whole_lines(std::int64_t bytes) {
  return (bytes + cache_line - 1) / cache_line * cache_line;
}

/// Takes the next digit of `index`. Most counts are 1, and need no division.
std::int64_t take_digit(std::int64_t& index, std::int64_t count) {
  if (count == 1) return 0;
  return std::exchange(index, index / count) % count;
}

}  // namespace

void Loops::schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) {
  kernel_ = &kernel;
  arguments_ = &arguments;
  choose_schedule(kernel, arguments, target_, schedule_, geometry_);
}

void Loops::append_key(std::string& key) const {
  key += "cpu";
  key += static_cast<char>(schedule_.nest);
  key += static_cast<char>(schedule_.fold_rank);
  key += static_cast<char>(schedule_.most_vectors);
  key += static_cast<char>(schedule_.bypass_cache);
  key += static_cast<char>(schedule_.cuts_at_edges);
  key.append(reinterpret_cast<const char*>(schedule_.walks.data()), schedule_.walks.size());
  key.append(schedule_.unrolled_folds.begin(), schedule_.unrolled_folds.end());
}

ScratchNeeds Loops::emit(Builder& builder) const {
  return emit_kernel(builder, *kernel_, schedule_);
}

Runner::Needs Loops::load(const LoadedCode& code) {
  code_ = &code;
  workers_ =
      threads_.count_for(shares_of(geometry_.work, arguments_->tuning), geometry_.tile_count());

  const ScratchNeeds& needs = code_->scratch;
  const std::int64_t lanes = geometry_.lane_blocks.longest() + 16;
  const std::int64_t rows = schedule_.transposes() ? geometry_.row_blocks.longest() : 1;
  slot_bytes_ = whole_lines(lanes * needs.slot_element_bytes);
  const std::int64_t column_sums = std::ssize(kernel_->column_sums);
  std::int64_t column_bytes = schedule_.nest == Nest::column ? 8 : 0;
  for (const std::size_t access : kernel_->column_sums)
    column_bytes =
        std::max(column_bytes, static_cast<std::int64_t>(size_of(kernel_->accesses[access].dtype)));
  total_bytes_ = column_bytes > 0 ? whole_lines(lanes * column_bytes) : 8;
  const std::int64_t totals =
      (schedule_.is_phased() ? needs.reductions : column_sums) * total_bytes_;
  worker_bytes_ = needs.slots * rows * slot_bytes_;
  const bool has_partials = geometry_.chunks > 1 || column_sums > 0;
  partial_bytes_ = has_partials ? whole_lines(geometry_.tile_count() * totals) : 0;
  if (!has_partials) worker_bytes_ += whole_lines(totals);
  // A spare cache line keeps the workers' frames apart.
  frame_words_ = FrameLayout(*kernel_, schedule_).size() + cache_line / 8;
  frames_.resize(frame_words_ * static_cast<std::size_t>(workers_));
  const bool fits_stack = worker_bytes_ <= stack_scratch_bytes;
  return {workers_, partial_bytes_ + (fits_stack ? 0 : workers_ * worker_bytes_)};
}

std::unique_ptr<Runner> Loops::for_parts(const ir::Arguments& part, Threads& threads) const {
  auto made = std::make_unique<Loops>(target_, threads);
  made->kernel_ = kernel_;
  made->arguments_ = &part;
  made->schedule_ = schedule_;
  made->geometry_ = geometry_;
  if (can_take_parts()) made->next_part({});
  return made;
}

void Loops::next_part(const std::vector<bool>& /*has_moved*/) {
  const std::vector<ir::Dimension>& domain = arguments_->domain;
  if (geometry_.lane != no_dimension) geometry_.lane_blocks.shorten(domain[geometry_.lane].extent);
  if (geometry_.row != no_dimension) geometry_.row_blocks.shorten(domain[geometry_.row].extent);
  geometry_.batch_count = 1;
  for (const std::size_t d : geometry_.batch) geometry_.batch_count *= domain[d].extent;
}

void Loops::fill_frame(std::int64_t* frame, ir::IndexFault& fault) const {
  const FrameLayout layout(*kernel_, schedule_);
  frame[word::folds_per_flush] = geometry_.folds_per_flush;
  frame[word::chunk_count] = geometry_.chunks;
  frame[word::slot_bytes] = slot_bytes_;
  frame[word::total_bytes] = total_bytes_;
  frame[word::fault] = address_of(&fault);
  frame[word::stop] = address_of(&stop_);
  std::ranges::copy(arguments_->params, frame + layout.param(0));
  for (std::size_t fold = 0; fold < geometry_.folds.size(); ++fold) {
    frame[FrameLayout::fold_extent(fold)] = arguments_->domain[geometry_.folds[fold]].extent;
  }
  for (std::size_t access = 0; access < arguments_->maps.size(); ++access) {
    const auto stride = [&](std::size_t d) {
      return d == no_dimension ? 0 : arguments_->maps[access].strides[d];
    };
    frame[layout.row_stride(access)] = stride(geometry_.row);
    frame[layout.lane_stride(access)] = stride(geometry_.lane);
    for (std::size_t fold = 0; fold < geometry_.folds.size(); ++fold) {
      frame[layout.fold_stride(access, fold)] = stride(geometry_.folds[fold]);
    }
  }
}

void Loops::run(std::byte* scratch, ir::IndexFault& fault, bool (*is_interrupted)()) {
  partials_ = partial_bytes_ > 0 ? scratch : nullptr;
  scratch_ = worker_bytes_ > stack_scratch_bytes ? scratch + partial_bytes_ : nullptr;
  stop_.is_interrupted = is_interrupted;
  stop_.has_come.store(false, std::memory_order_relaxed);
  for (std::size_t start = 0; start < frames_.size(); start += frame_words_) {
    fill_frame(&frames_[start], fault);
  }
  const auto passes = static_cast<std::int64_t>(kernel_->pass_count);
  if (geometry_.chunks > 1) {
    for (std::int64_t pass = 0; pass < passes; ++pass) run_round(pass, pass + 1, 1);
    return run_round(passes, passes + 1, geometry_.chunks);
  }
  run_round(0, passes + 1, 1);
  for (std::size_t place = 0; const std::size_t access : kernel_->column_sums) {
    kernel_->accesses[access].dtype == DType::float32 ? finish_column_sum<float>(place++)
                                                      : finish_column_sum<double>(place++);
  }
}

/// Adds up what each tile has left.
template <class Float>
void Loops::finish_column_sum(std::size_t place) const {
  constexpr std::int64_t block =
      cache_line / 4;  // The partial sums have room for a whole last one.
  const ir::IndexMap& map = arguments_->maps[kernel_->column_sums[place]];
  const std::int64_t tile_bytes = std::ssize(kernel_->column_sums) * total_bytes_;
  const std::int64_t columns = geometry_.lane_blocks.extent;
  for (std::int64_t first = 0; first < columns; first += block) {
    std::array<double, block> totals{};
    const std::byte* partial = partials_ + static_cast<std::int64_t>(place) * total_bytes_;
    for (std::int64_t tile = geometry_.tile_count(); tile > 0; --tile, partial += tile_bytes) {
      const Float* sums = reinterpret_cast<const Float*>(partial) + first;
      for (std::size_t i = 0; i < block; ++i) totals[i] += sums[i];
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    Float* const out = reinterpret_cast<Float*>(map.base) + first;
    std::transform(totals.begin(), totals.begin() + std::min(block, columns - first), out,
                   [](double total) { return static_cast<Float>(total); });
  }
}

void Loops::run_round(std::int64_t phase_begin, std::int64_t phase_end, std::int64_t stride) {
  const std::int64_t count = stride == 1 ? geometry_.tile_count() : geometry_.tile_count() / stride;
  // A combining step, which visits one tile per output, is too small to share.
  const int workers = stride == 1 ? workers_ : 1;
  share_out(threads_, workers, count, geometry_.work, stop_.is_interrupted,
            [&](int worker, Tiles& tiles) {
              alignas(cache_line) std::array<std::byte, stack_scratch_bytes> on_stack;
              const std::byte* scratch =
                  scratch_ != nullptr ? scratch_ + worker * worker_bytes_ : on_stack.data();
              std::int64_t* frame = &frames_[static_cast<std::size_t>(worker) * frame_words_];
              frame[word::scratch] = address_of(scratch);
              frame[word::totals] = address_of(scratch) + code_->scratch.slots * slot_bytes_;
              frame[word::phase_begin] = phase_begin;
              frame[word::phase_end] = phase_end;
              tiles.take([&](std::int64_t i) {
                if (!stop_.has_come) run_tile(i * stride, frame);
              });
            });
  if (stop_.has_come) throw Interrupted();
}

void Loops::run_tile(std::int64_t tile, std::int64_t* frame) const {
  const Geometry& g = geometry_;
  // The chunks of one reduction are neighbours in this numbering.
  std::int64_t rest = tile;
  const std::int64_t fold_block = take_digit(rest, g.fold_blocks.count);
  const std::int64_t lane_block = take_digit(rest, g.lane_blocks.count);
  const std::int64_t row_block = take_digit(rest, g.row_blocks.count);
  frame[word::rows] = g.row_blocks.length(row_block);
  frame[word::lanes] = g.lane_blocks.length(lane_block);
  frame[word::fold_begin] = fold_block * g.fold_blocks.size;
  frame[word::fold_end] = frame[word::fold_begin] + g.fold_blocks.length(fold_block);
  frame[word::chunk] = 0;
  if (!kernel_->column_sums.empty()) {
    const std::int64_t bytes = std::ssize(kernel_->column_sums) * total_bytes_;
    std::fill_n(partials_ + tile * bytes, bytes, std::byte{0});
    frame[word::totals] = address_of(partials_ + tile * bytes);
  } else if (partials_ != nullptr) {
    frame[word::chunk] = tile % g.chunks;
    frame[word::totals] = address_of(partials_) +
                          (tile - frame[word::chunk]) * code_->scratch.reductions * total_bytes_;
  }
  const FrameLayout layout(*kernel_, schedule_);
  const std::vector<ir::IndexMap>& maps = arguments_->maps;
  for (std::size_t access = 0; access < maps.size(); ++access) {
    frame[layout.base(access)] =
        maps[access].base + row_block * g.row_blocks.size * frame[layout.row_stride(access)] +
        lane_block * g.lane_blocks.size * frame[layout.lane_stride(access)];
  }
  for (const std::size_t d : g.batch | std::views::reverse) {
    const std::int64_t position = take_digit(rest, arguments_->domain[d].extent);
    for (std::size_t access = 0; access < maps.size(); ++access) {
      frame[layout.base(access)] += position * maps[access].strides[d];
    }
  }
  code_->function(frame);
}

}  // namespace kfuse::jit::cpu
