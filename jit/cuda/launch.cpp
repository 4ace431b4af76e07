#include "jit/cuda/launch.hpp"

#include "jit/binary.hpp"
#include "jit/cuda/codegen/parameters.hpp"

namespace kfuse::jit::cuda {
namespace {

constexpr std::size_t max_parameter_bytes = 32764;

}  // namespace

void CudaLaunch::schedule(const ir::Kernel& kernel, const ir::Arguments& arguments) {
  kernel_ = &kernel;
  arguments_ = &arguments;
  choose_schedule(kernel, arguments, queue_.device.target, schedule_, geometry_);
  fill_parameters(kernel, arguments, schedule_, geometry_, words_);
  if (8 * words_.size() <= max_parameter_bytes) return;
  ir::fail(ErrorCode::compilation_failed,
           "a kernel with {} operands of {} axes needs {} bytes of arguments, and CUDA allows {}. "
           "Lower max_fusion_ops.",
           kernel.accesses.size(), schedule_.rank(), 8 * words_.size(), max_parameter_bytes);
}

void CudaLaunch::rebase() { fill_parameters(*kernel_, *arguments_, schedule_, geometry_, words_); }

void CudaLaunch::append_key(std::string& key) const {
  static_assert(std::has_unique_object_representations_v<Form>);
  const Form& form = schedule_;
  key += "gpu";
  key.append(reinterpret_cast<const char*>(&form), sizeof form);
  key.append(reinterpret_cast<const char*>(schedule_.walks.data()), schedule_.walks.size());
}

std::string CudaLaunch::compile(Listings* listings) const {
  require_usable_driver();
  const kfuse::cuda::CompiledKernel compiled =
      compile_kernel(*kernel_, schedule_, queue_.device.target);
  if (listings != nullptr)
    listings->insert(listings->end(), {{"cu", compiled.source}, {"ptx", compiled.ptx}});
  return pack_binary(compiled.resources, compiled.cubin);
}

std::shared_ptr<const Code> CudaLaunch::link(std::string_view binary) const {
  kfuse::cuda::CompiledKernel compiled;
  compiled.cubin = unpack_binary(binary, compiled.resources);
  return std::make_shared<const Module>(queue_.device, compiled, kernel_->symbol);
}

void CudaLaunch::load(std::shared_ptr<const Code> code) {
  module_ = std::static_pointer_cast<const Module>(std::move(code));
  choices_[0] = module_->choose(request_for(schedule_, geometry_, 0));
  if (kernel_->has_checks)
    words_[word::fault] = reinterpret_cast<std::intptr_t>(queue_.fault_address());
  phases_ = geometry_.sweeps + (schedule_.split && kernel_->ends_with_row_work ? 1 : 0);
  if (schedule_.split)
    choices_[1] = module_->choose(request_for(schedule_, geometry_, geometry_.sweeps));
  const std::size_t bytes = partial_bytes(*kernel_, schedule_, geometry_);
  if (bytes == 0) return;
  partials_ = queue_.allocate(bytes);
  words_[word::partials] = reinterpret_cast<std::intptr_t>(partials_->data);
}

void CudaLaunch::set_phase(std::size_t phase) {
  words_[word::phase] = static_cast<std::int64_t>(phase);
  words_[word::work] = geometry_.work(phase);
}

void CudaLaunch::run_phase(const Module& module, std::size_t phase, BlockSearch::Choice choice) {
  set_phase(phase);
  module.launch(choice, queue_.stream(), words_);
  if (kernel_->has_checks) queue_.note_checks();
}

void CudaLaunch::run(ir::IndexFault& /*fault*/) {
  const Gpu::Current current(queue_.device.gpu);
  queue_.will_need(module_);
  for (std::size_t phase = 0; phase < phases_; ++phase)
    run_phase(*module_, phase, choice_for(phase));
}

void CudaLaunch::clear() noexcept {
  module_.reset();
  partials_.reset();
}

}  // namespace kfuse::jit::cuda
