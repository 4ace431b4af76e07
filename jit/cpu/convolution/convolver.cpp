#include "jit/cpu/convolution/convolver.hpp"

#include "jit/cpu/sharing.hpp"

namespace kfuse::jit::cpu {

bool Convolver::schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) {
  kernel_ = &kernel;
  arguments_ = &arguments;
  cut_for_ = 0;
  if (!choose_form(*kernel.products, arguments, target_, form_)) return false;
  uncut_sizes_ = form_.sizes;
  return true;
}

void Convolver::append_key(std::string& key) const {
  key += "cpu convolution";
  for (std::int64_t vectors = 1; vectors <= form_.tile.vectors; ++vectors)
    key += static_cast<char>((form_.vector_counts() >> vectors & 1) * form_.height(vectors));
  key += form_.winograd ? 'w' : form_.rows_are_vectors ? 'v' : 'b';
  key += form_.turns_beside_padding() ? 'p' : form_.turns() ? 't' : 's';
  for (const Transfer* each : {&form_.image, &form_.weights, &form_.result}) {
    const std::vector<Walk>& walks = each->schedule.walks;
    key.append(reinterpret_cast<const char*>(walks.data()), walks.size());
  }
}

ScratchNeeds Convolver::emit(Builder& builder) const {
  emit_convolution(builder, *kernel_->products, form_);
  return {};
}

std::int64_t Convolver::work() const {
  constexpr double moving_cost = 16;
  const auto each = static_cast<double>(volume(form_.extents, form_.depth) +
                                        kernel_->products->epilogue.kernel.cost);
  return static_cast<std::int64_t>(std::min(
      (each + moving_cost) * static_cast<double>(volume(form_.extents, form_.result.order)),
      0x1p62));
}

Runner::Needs Convolver::load(const LoadedCode& code) {
  function_ = code.function;
  const int threads = threads_.count_for(shares_of(work(), arguments_->tuning), INT64_MAX);
  if (std::exchange(cut_for_, threads) != threads) {
    form_.sizes = uncut_sizes_;
    form_.cut_for(threads);
    space_ = BoxSpace(form_);
  }
  workers_ = static_cast<int>(std::min<std::int64_t>(threads, form_.box_count(form_.task_order)));
  return {workers_, workers_ * space_.size};
}

bool Convolver::can_be_cut_along(std::size_t dimension) const {
  return dimension != form_.lane && std::ranges::count(form_.slides, dimension, &Slide::out) == 0;
}

void Convolver::next_part(const std::vector<bool>& /*has_moved*/) {
  for (const std::size_t d : form_.task_order) form_.extents[d] = arguments_->domain[d].extent;
  form_.shares = 1;
}

std::unique_ptr<Runner> Convolver::for_parts(const ir::Arguments& part, Threads& threads) const {
  auto made = std::make_unique<Convolver>(target_, threads);
  made->kernel_ = kernel_;
  made->arguments_ = &part;
  made->form_ = form_;
  made->next_part({});
  std::ranges::transform(uncut_sizes_, made->form_.extents, made->uncut_sizes_.begin(),
                         std::ranges::min);
  return made;
}

void Convolver::run(std::byte* scratch, ir::IndexFault& fault, bool (*is_interrupted)()) {
  const auto gather = [&](const Transfer& transfer, std::span<const Slide> slides, auto& maps) {
    maps.clear();
    for (const std::size_t access : transfer.piece->sources)
      maps.push_back(in_image(arguments_->maps[access], slides));
  };
  gather(form_.image, form_.slides, maps_.image);
  gather(form_.weights, {}, maps_.weights);
  gather(form_.result, {}, maps_.result);
  share_out(threads_, workers_, form_.box_count(form_.task_order), work(), is_interrupted,
            [&](int number, Tiles& tasks) {
              BoxWorker worker(form_, *arguments_, maps_, space_, function_,
                               scratch + number * space_.size, fault);
              tasks.take([&](std::int64_t task) { worker.run_task(task); });
            });
}

}  // namespace kfuse::jit::cpu
