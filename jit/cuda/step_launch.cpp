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
    std::optional<Blas::Choice> choice = queue_.device.blas.choose(term.gemm, vector_bytes);
    if (!choice) return false;
    choices_.push_back(std::move(*choice));
  }
  return true;
}

void StepLaunch::schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) {
  arguments_ = &arguments;
  recipe_ = make_recipe(kernel, arguments);
  if (!recipe_) return launches_[0].schedule(kernel, arguments);
  if (!choose_algorithms()) {
    recipe_ = make_recipe(kernel, arguments, Demands::plain);
    if (!choose_algorithms())
      ir::fail(ErrorCode::device_failed, "matmul: there is no algorithm for {}",
               recipe_->describe());
  }
  while (launches_.size() < count()) launches_.emplace_back(queue_);
  for (std::size_t i = 0; i < count(); ++i)
    launches_[i].schedule(recipe_->kernels[i].kernel, recipe_->kernels[i].arguments);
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
  if (!recipe_) return launches_[0].load(std::move(code));
  std::size_t workspace_bytes = 0;
  for (const Blas::Choice& choice : choices_)
    workspace_bytes = std::max(workspace_bytes, choice.heuristic.workspace_bytes);
  const auto own_bytes = static_cast<std::size_t>(recipe_->scratch_bytes);
  workspace_ = nullptr;
  if (workspace_bytes > 0) {
    scratch_ = queue_.allocate(own_bytes + lt::workspace_alignment + workspace_bytes);
    workspace_ = scratch_->data + own_bytes;
    workspace_ += -reinterpret_cast<std::uintptr_t>(workspace_) % lt::workspace_alignment;
  } else if (own_bytes > 0) {
    scratch_ = queue_.allocate(own_bytes);
  }
  recipe_->bind(*arguments_, scratch_ ? scratch_->data : nullptr);
  for (std::size_t i = 0; i < count(); ++i) {
    launches_[i].rebase();
    launches_[i].load(static_cast<const Modules&>(*code).all[i]);
  }
}

void StepLaunch::report_shape(LaunchRecord& record) const {
  if (!recipe_) launches_[0].report_shape(record);
}

void StepLaunch::run(ir::IndexFault& fault) {
  if (!recipe_) return launches_[0].run(fault);
  const Gpu::Current current(queue_.device.gpu);
  for (std::size_t i = 0; i < recipe_->factor_count; ++i) launches_[i].run(fault);
  queue_.will_need(nullptr);
  for (std::size_t i = 0; i < choices_.size(); ++i)
    queue_.device.blas.multiply(recipe_->terms[i].gemm, choices_[i], workspace_, queue_.stream());
  if (recipe_->factor_count < count()) launches_[recipe_->factor_count].run(fault);
}

void StepLaunch::clear() noexcept {
  for (CudaLaunch& launch : launches_) launch.clear();
  scratch_.reset();
}

}  // namespace kfuse::jit::cuda
