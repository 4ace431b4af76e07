#include "jit/cpu/product/multiplier.hpp"

#include "jit/cpu/sharing.hpp"

namespace kfuse::jit::cpu {

void Multiplier::aim(const ir::Kernel& kernel, const ir::Arguments& arguments) {
  const bool has_words = tiling_.dot != Dot::none;
  given_ = &arguments;
  kernel_ = has_words ? &words_.kernel : &kernel;
  arguments_ = has_words ? &words_.arguments : &arguments;
}

bool Multiplier::schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) {
  const bool suits = choose_tiling(kernel, arguments, target_, words_, tiling_);
  aim(kernel, arguments);
  return suits;
}

void Multiplier::append_key(std::string& key) const {
  const auto add = [&](const Schedule& schedule) {
    key.append(reinterpret_cast<const char*>(schedule.walks.data()), schedule.walks.size());
  };
  key += tiling_.takes_dots ? "cpu dots" : "cpu product";
  add(tiling_.epilogue);
  if (tiling_.dot != Dot::none) {
    key += {'w', static_cast<char>(tiling_.dot), tiling_.rows_are_unsigned ? 'u' : 's',
            tiling_.lanes_are_unsigned ? 'u' : 's'};
    for (const ir::Piece& factor : kernel_->products->factors) key += factor.kernel.key();
  }
  if (tiling_.groups) {
    key += {'g', static_cast<char>(dot_counts(tiling_)),
            tiling_.groups->outer == no_dimension ? 'c' : 'w'};
    tiling_.groups->append_key(key);
    for (const bool is_in_lanes : tiling_.is_in_lanes) key += is_in_lanes ? 'l' : 'r';
  }
  for (const Tiling::Factor& factor : tiling_.factors) add(factor.schedule);
}

ScratchNeeds Multiplier::emit(Builder& builder) const {
  emit_routines(builder, *kernel_->products, tiling_);
  return {};
}

std::int64_t Multiplier::work() const {
  const ir::Products& products = *kernel_->products;
  const auto rows = static_cast<double>(tiling_.rows.extent);
  const auto lanes = static_cast<double>(tiling_.lanes.extent);
  const auto terms = static_cast<double>(std::ssize(products.terms) * tiling_.depth.extent);
  const double each = terms * (rows * lanes + 4 * (rows + lanes)) +
                      rows * lanes * static_cast<double>(products.epilogue.kernel.cost);
  return static_cast<std::int64_t>(
      std::min(each * static_cast<double>(tiling_.batch.extent), 0x1p62));
}

Runner::Needs Multiplier::load(const LoadedCode& code) {
  function_ = code.function;
  workers_ = threads_.count_for(shares_of(work(), arguments_->tuning), INT64_MAX);
  tiling_.cut_for(workers_, target_, arguments_->tuning);
  workers_ = static_cast<int>(std::min<std::int64_t>(workers_, tiling_.task_count()));
  workspace_ = {*kernel_->products, tiling_};
  keeps_scratch_ = tiling_.is_in_parts && tiling_.kept_columns == tiling_.column_count();
  return {workers_, workers_ * workspace_.size, keeps_scratch_};
}

void Multiplier::measure_axes() {
  if (tiling_.dot != Dot::none) words_.follow(*given_);
  for (Axis* axis : {&tiling_.batch, &tiling_.rows, &tiling_.lanes}) {
    axis->extent = 1;
    for (const std::size_t d : axis->dimensions) axis->extent *= arguments_->domain[d].extent;
  }
}

bool Multiplier::can_be_cut_along(std::size_t dimension) const {
  // The code is for one number of lanes.
  return !tiling_.unpacks_into_dots || std::ranges::count(tiling_.lanes.dimensions, dimension) == 0;
}

std::unique_ptr<Runner> Multiplier::for_parts(const ir::Arguments& part, Threads& threads) const {
  auto made = std::make_unique<Multiplier>(target_, threads);
  made->tiling_ = tiling_;
  if (tiling_.dot != Dot::none) made->words_ = words_;
  made->aim(*kernel_, part);
  made->measure_axes();
  made->tiling_.is_in_parts = made->tiling_.rows.extent < tiling_.rows.extent;
  return made;
}

void Multiplier::next_part(const std::vector<bool>& has_moved) {
  const std::pair packed(tiling_.batch.extent, tiling_.lanes.extent);
  measure_axes();
  is_packed_ &= packed == std::pair(tiling_.batch.extent, tiling_.lanes.extent);
  tiling_.row_blocks.shorten(tiling_.rows.extent);
  tiling_.lane_blocks.shorten(tiling_.lanes.extent);
  for (std::size_t i = 0; i < tiling_.factors.size(); ++i) {
    for (const std::size_t access : kernel_->products->factors[i].sources)
      is_packed_ &= !tiling_.is_in_lanes[i] ||
                    !has_moved[tiling_.dot != Dot::none ? words_.source_of(access) : access];
  }
}

void Multiplier::run(std::byte* scratch, ir::IndexFault& fault, bool (*is_interrupted)()) {
  if (tiling_.dot != Dot::none) words_.follow(*given_);
  share_out(threads_, workers_, tiling_.task_count(), work(), is_interrupted,
            [&](int number, Tiles& tasks) {
              Worker worker(*kernel_, *arguments_, tiling_, workspace_, function_,
                            scratch + number * workspace_.size, fault);
              if (is_packed_) worker.assume_packed();
              tasks.take([&](std::int64_t task) { worker.run_task(task); });
            });
  is_packed_ = keeps_scratch_ && tiling_.kept_columns == tiling_.column_count();
}

}  // namespace kfuse::jit::cpu
