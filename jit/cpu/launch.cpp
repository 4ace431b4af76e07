#include "jit/cpu/launch.hpp"

#include "cache/fork_safe_mutex.hpp"
#include "jit/binary.hpp"

#include <array>

namespace kfuse::jit::cpu {
namespace {

// A thread is woken for this much work or more: about 6 microseconds on an AMD EPYC (Zen 3).
constexpr std::int64_t work_per_thread = 1 << 18;
// A thread takes one part in this many of its share of what is left. So the pieces shrink to single
// tiles, and the threads finish together even if one starts late or is interrupted.
constexpr std::int64_t parts_of_a_share = 3;
// A thread does about this much between looks for an interrupt: 50 ms.
constexpr std::int64_t work_between_looks = std::int64_t{1} << 31;
constexpr std::int64_t stack_scratch_bytes = 24 << 10;
constexpr std::int64_t cache_line = 64;

std::int64_t whole_lines(std::int64_t bytes) {
  return (bytes + cache_line - 1) / cache_line * cache_line;
}
std::int64_t address_of(const void* pointer) { return reinterpret_cast<std::intptr_t>(pointer); }

/// Takes the next digit of `index`. Most counts are 1, and need no division.
std::int64_t take_digit(std::int64_t& index, std::int64_t count) {
  if (count == 1) return 0;
  return std::exchange(index, index / count) % count;
}

}  // namespace

void CpuLaunch::schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) {
  kernel_ = &kernel;
  arguments_ = &arguments;
  choose_schedule(kernel, arguments, compiler_.target(), schedule_, geometry_);
}

void CpuLaunch::append_key(std::string& key) const {
  key += "cpu";
  key += static_cast<char>(schedule_.nest);
  key += static_cast<char>(schedule_.fold_rank);
  key += static_cast<char>(schedule_.bypass_cache);
  key.append(reinterpret_cast<const char*>(schedule_.walks.data()), schedule_.walks.size());
  key.append(schedule_.unrolled_folds.begin(), schedule_.unrolled_folds.end());
}

std::string CpuLaunch::compile(Listings* listings) const {
  const cache::ForkBarrier in_llvm;
  const Object object = compiler_.compile(*kernel_, schedule_, listings);
  return pack_binary(object.scratch, object.bytes);
}

std::shared_ptr<const Code> CpuLaunch::link(std::string_view binary) const {
  const cache::ForkBarrier in_llvm;
  Object object;
  object.bytes = unpack_binary(binary, object.scratch);
  return load_object(object, kernel_->symbol);
}

void CpuLaunch::load(std::shared_ptr<const Code> code) {
  code_ = std::static_pointer_cast<const LoadedCode>(std::move(code));
  workers_ = threads_.count_for(geometry_.work / work_per_thread, geometry_.tile_count());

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
  if (geometry_.chunks > 1 || column_sums > 0) {
    partials_ = memory_.allocate(static_cast<std::size_t>(geometry_.tile_count() * totals));
  } else {
    worker_bytes_ += whole_lines(totals);
  }
  if (worker_bytes_ > stack_scratch_bytes) {
    scratch_ = memory_.allocate(static_cast<std::size_t>(workers_ * worker_bytes_));
  }
  // A spare cache line keeps the workers' frames apart.
  frame_words_ = FrameLayout(*kernel_, schedule_).size() + cache_line / 8;
  frames_.resize(frame_words_ * static_cast<std::size_t>(workers_));
}

void CpuLaunch::report_shape(LaunchRecord& record) const {
  record.threads = workers_;
  record.vector_width = compiler_.target().lanes;
}

void CpuLaunch::clear() noexcept {
  code_.reset();
  scratch_.reset();
  partials_.reset();
}

void CpuLaunch::fill_frame(std::int64_t* frame, ir::IndexFault& fault) const {
  const FrameLayout layout(*kernel_, schedule_);
  frame[word::folds_per_flush] = geometry_.folds_per_flush;
  frame[word::chunk_count] = geometry_.chunks;
  frame[word::slot_bytes] = slot_bytes_;
  frame[word::total_bytes] = total_bytes_;
  frame[word::fault] = address_of(&fault);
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

void CpuLaunch::run(ir::IndexFault& fault) {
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
void CpuLaunch::finish_column_sum(std::size_t place) const {
  constexpr std::int64_t block =
      cache_line / 4;  // The partial sums have room for a whole last one.
  const ir::IndexMap& map = arguments_->maps[kernel_->column_sums[place]];
  const std::int64_t tile_bytes = std::ssize(kernel_->column_sums) * total_bytes_;
  const std::int64_t columns = geometry_.lane_blocks.extent;
  for (std::int64_t first = 0; first < columns; first += block) {
    std::array<double, block> totals{};
    const std::byte* partial = partials_->data + static_cast<std::int64_t>(place) * total_bytes_;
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

void CpuLaunch::run_in_any_order(Threads& threads, std::span<Launch* const> loaded,
                                 ir::IndexFault& fault) {
  const auto at = [&](std::size_t i) -> CpuLaunch& { return static_cast<CpuLaunch&>(*loaded[i]); };
  std::int64_t small_work = 0;
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    if (at(i).workers_ > 1) {
      at(i).run(fault);
    } else {
      small_work += std::min(at(i).geometry_.work, work_per_thread);
    }
  }
  std::atomic<std::size_t> next = 0;
  const auto take_some = [&](int /*worker*/) {
    for (std::size_t i = next++; i < loaded.size(); i = next++) {
      if (at(i).workers_ == 1) at(i).run(fault);
    }
  };
  const int workers = threads.count_for(small_work / work_per_thread, std::ssize(loaded));
  workers == 1 ? take_some(0) : threads.run(workers, std::cref(take_some));
}

void CpuLaunch::run_round(std::int64_t phase_begin, std::int64_t phase_end, std::int64_t stride) {
  const std::int64_t count = stride == 1 ? geometry_.tile_count() : geometry_.tile_count() / stride;
  // A combining step, which visits one tile per output, is too small to share.
  const int workers = stride == 1 ? workers_ : 1;
  std::int64_t at_once = count;
  if (is_interrupted != nullptr && geometry_.work > work_between_looks)
    at_once = workers * std::max<std::int64_t>(count / (geometry_.work / work_between_looks), 1);
  for (std::int64_t first = 0; first < count; first += at_once) {
    if (first > 0 && is_interrupted()) throw Interrupted();
    Round round{phase_begin,
                phase_end,
                stride,
                std::min(first + at_once, count),
                workers == 1 ? 1 : workers * parts_of_a_share,
                first};
    if (workers == 1) {
      work(0, round);
    } else {
      threads_.run(workers, [this, &round](int worker) { work(worker, round); });
    }
  }
}

void CpuLaunch::work(int worker, Round& round) {
  alignas(cache_line) std::array<std::byte, stack_scratch_bytes> on_stack;
  const std::byte* scratch = scratch_ ? scratch_->data + worker * worker_bytes_ : on_stack.data();
  std::int64_t* frame = &frames_[static_cast<std::size_t>(worker) * frame_words_];
  frame[word::scratch] = address_of(scratch);
  frame[word::totals] = address_of(scratch) + code_->scratch.slots * slot_bytes_;
  frame[word::phase_begin] = round.phase_begin;
  frame[word::phase_end] = round.phase_end;
  for (std::int64_t end = 0; end < round.count;) {
    std::int64_t begin = round.next.load(std::memory_order_relaxed);
    do {
      if (begin == round.count) return;
      end = begin + std::max<std::int64_t>((round.count - begin) / round.parts, 1);
    } while (!round.next.compare_exchange_weak(begin, end, std::memory_order_relaxed));
    for (std::int64_t i = begin; i < end; ++i) run_tile(i * round.stride, frame);
  }
}

void CpuLaunch::run_tile(std::int64_t tile, std::int64_t* frame) const {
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
    std::fill_n(partials_->data + tile * bytes, bytes, std::byte{0});
    frame[word::totals] = address_of(partials_->data + tile * bytes);
  } else if (partials_) {
    frame[word::chunk] = tile % g.chunks;
    frame[word::totals] = address_of(partials_->data) +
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
