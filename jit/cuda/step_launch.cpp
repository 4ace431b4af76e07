#include "jit/cuda/step_launch.hpp"

#include "jit/binary.hpp"

namespace kfuse::jit::cuda {
namespace {

struct Modules final : Code {
  [[nodiscard]] std::size_t bytes() const override {
    std::size_t total = sizeof(Modules);
    for (const auto& each : all) total += each->bytes();
    return total;
  }

  std::vector<std::shared_ptr<const Code>> all;
};

}  // namespace

bool StepLaunch::choose_algorithms() {
  choices_.clear();
  for (const Recipe::Term& term : recipe_->terms) {
    std::optional<Blas::Choice> choice = queue_.device.blas.choose(
        term.gemm, vector_bytes, arguments_->tuning.skipped(ir::Knob::algorithm));
    if (!choice) return false;
    choices_.push_back(std::move(*choice));
  }
  return true;
}

void StepLaunch::schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) {
  kernel_ = &kernel;
  arguments_ = &arguments;
  parts.clear();
  dnn_plan_ = nullptr;
  for (const Demands demands : {Demands::any, Demands::plain}) {
    recipe_ = make_convolution_recipe(kernel, arguments, demands);
    if (!recipe_ || !recipe_->convolving) break;
    dnn_plan_ = queue_.device.dnn.plan(recipe_->convolving->convolution);
    if (dnn_plan_) break;
  }
  if (!dnn_plan_) recipe_ = make_recipe(kernel, arguments);
  if (!recipe_) return launches_[0].schedule(kernel, arguments);
  if (!choose_algorithms()) {
    recipe_ = make_recipe(kernel, arguments, Demands::plain);
    if (!choose_algorithms())
      ir::fail(ErrorCode::device_failed, "matmul: there is no algorithm for {}",
               recipe_->describe());
  }
  while (launches_.size() < count()) launches_.emplace_back(queue_);
  for (std::size_t i = 0; i < count(); ++i) {
    launches_[i].schedule(recipe_->kernels[i].kernel, recipe_->kernels[i].arguments);
    arguments.tuning.learn_from(recipe_->kernels[i].arguments.tuning);
  }
}

void StepLaunch::rebase() {
  if (!recipe_) launches_[0].rebase();  // Otherwise that waits for the scratch memory.
}

void StepLaunch::append_key(std::string& key) const {
  if (recipe_) key += "gpu product";
  for (std::size_t i = 0; i < count(); ++i) {
    if (recipe_) key += recipe_->kernels[i].kernel.key();
    launches_[i].append_key(key);
  }
}

std::string StepLaunch::compile(Listings* listings) const {
  if (!recipe_) return launches_[0].compile(listings);
  std::string binaries;
  for (std::size_t i = 0; i < count(); ++i) {
    Listings own;
    const std::string binary = launches_[i].compile(listings != nullptr ? &own : nullptr);
    binaries += pack_binary(binary.size(), binary);
    for (auto& [extension, text] : own)
      listings->emplace_back(fmt::format("{}.{}", i, extension), std::move(text));
  }
  return binaries + '\n';  // A binary is never empty.
}

std::shared_ptr<const Code> StepLaunch::link(std::string_view binary) const {
  if (!recipe_) return launches_[0].link(binary);
  auto modules = std::make_shared<Modules>();
  std::string rest(binary);
  for (std::size_t i = 0, size = 0; i < count(); ++i) {
    rest = unpack_binary(std::string_view(rest).substr(size), size);
    modules->all.push_back(launches_[i].link(std::string_view(rest).substr(0, size)));
  }
  return modules;
}

void StepLaunch::load(std::shared_ptr<const Code> code) {
  for (std::size_t i = 0; i < count(); ++i)
    launches_[i].load(recipe_ ? static_cast<const Modules&>(*code).all[i] : code);
  code_ = std::move(code);
}

/// The recipe's own comes first, and then what one kernel or one call needs at a time.
std::size_t StepLaunch::scratch_bytes() const {
  if (!recipe_) return launches_[0].scratch_bytes();
  std::size_t most = 0;
  for (std::size_t i = 0; i < count(); ++i) most = std::max(most, launches_[i].scratch_bytes());
  for (const Blas::Choice& choice : choices_) {
    if (const std::size_t bytes = choice.heuristic.workspace_bytes)
      most = std::max(most, bytes + lt::workspace_alignment);
  }
  if (dnn_plan_ && dnn_plan_->workspace_bytes > 0)
    most = std::max(most, dnn_plan_->workspace_bytes + lt::workspace_alignment);
  return static_cast<std::size_t>(recipe_->scratch_bytes) + most;
}

void StepLaunch::reserve() {
  if (const std::size_t bytes = scratch_bytes()) scratch_ = queue_.allocate(bytes);
}

void StepLaunch::report_shape(LaunchRecord& record) const {
  if (!recipe_ || (recipe_->terms.empty() && !dnn_plan_)) launches_[0].report_shape(record);
}

void StepLaunch::emit(std::byte* scratch, Sink& sink) {
  if (!recipe_) return launches_[0].emit(scratch, sink);
  recipe_->bind(*arguments_, scratch);
  std::byte* rest = scratch + recipe_->scratch_bytes;
  const auto emit_kernels = [&](std::size_t first, std::size_t end) {
    for (std::size_t i = first; i < end; ++i) {
      launches_[i].rebase();
      launches_[i].emit(rest, sink);
    }
  };
  emit_kernels(0, recipe_->factor_count);
  std::byte* aligned = rest + -reinterpret_cast<std::uintptr_t>(rest) % lt::workspace_alignment;
  for (std::size_t i = 0; i < choices_.size(); ++i) {
    const Gemm& gemm = recipe_->terms[i].gemm;
    const auto& [a, b, d] = gemm.matrices;
    std::byte* workspace = choices_[i].heuristic.workspace_bytes > 0 ? aligned : nullptr;
    sink.call(
        std::array{a.address, b.address, d.address, gemm.bias.value_or(0),
                   reinterpret_cast<std::intptr_t>(workspace)},
        [&](Handle stream) { queue_.device.blas.multiply(gemm, choices_[i], workspace, stream); });
  }
  if (const auto& convolving = recipe_->convolving) {
    const auto& [x, w, y, bias] = convolving->addresses;
    std::byte* workspace = dnn_plan_->workspace_bytes > 0 ? aligned : nullptr;
    sink.call(std::array{x, w, y, bias, reinterpret_cast<std::intptr_t>(workspace)},
              [&](Handle stream) {
                queue_.device.dnn.run(*dnn_plan_, convolving->addresses, workspace, stream);
              });
  }
  emit_kernels(recipe_->factor_count, count());
}

void StepLaunch::emit_in_any_order(std::span<Launch* const> loaded, std::byte* scratch,
                                   Sink& sink) {
  std::vector<std::vector<CudaLaunch*>> families;
  for (Launch* launch : loaded) {
    auto& step = static_cast<StepLaunch&>(*launch);
    const Module* code = step.recipe_ ? nullptr : step.launches_[0].twin_code();
    if (code == nullptr) {
      step.emit(step.scratch_ ? step.scratch_->data : scratch, sink);
      continue;
    }
    const auto family =
        std::ranges::find(families, code, [](auto& each) { return each[0]->twin_code(); });
    (family != families.end() ? *family : families.emplace_back())
        .push_back(&step.launches_.front());
  }
  for (const std::vector<CudaLaunch*>& twins : families) CudaLaunch::emit_twins(twins, sink);
}

void StepLaunch::run(ir::IndexFault& /*fault*/) {
  StreamSink sink(queue_);
  emit(scratch_ ? scratch_->data : nullptr, sink);
}

void StepLaunch::clear() noexcept {
  for (CudaLaunch& launch : launches_) launch.clear();
  for (const std::shared_ptr<Part>& part : parts) part->launch.clear();
  code_.reset();
  scratch_.reset();
}

}  // namespace kfuse::jit::cuda
