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
  if (8 * (words_.size() + 1) <= max_parameter_bytes) return;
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
  choices_.clear();
  for (const Phase& phase : geometry_.phases)
    choices_.push_back(module_->choose(request_for(schedule_, phase)));
  fault_ = kernel_->has_checks ? queue_.fault_address() : nullptr;
}

std::size_t CudaLaunch::scratch_bytes() const {
  return partial_bytes(*kernel_, schedule_, geometry_);
}

void CudaLaunch::set_phase(std::size_t phase, std::byte* scratch) {
  words_[word::fault] = reinterpret_cast<std::intptr_t>(fault_);
  // A graph's node is updated if any word changes.
  words_[word::partials] =
      geometry_.phases.size() > 1 ? reinterpret_cast<std::intptr_t>(scratch) : 0;
  words_[word::phase] = static_cast<std::int64_t>(phase);
  words_[word::work] = geometry_.phases[phase].work;
}

void CudaLaunch::emit(std::byte* scratch, Sink& sink) {
  if (schedule_.has_twins) return emit_twins(std::array{this}, sink);
  for (std::size_t phase = 0; phase < choices_.size(); ++phase) {
    set_phase(phase, scratch);
    sink.launch(module_, choices_[phase], words_, kernel_->has_checks);
  }
}

void CudaLaunch::emit_twins(std::span<CudaLaunch* const> twins, Sink& sink) {
  CudaLaunch& first = *twins[0];
  const std::size_t each = first.words_.size();
  const std::size_t room = twins_in_a_launch(each);
  for (std::size_t done = 0; done < twins.size(); done += room) {
    const std::span some = twins.subspan(done, std::min(room, twins.size() - done));
    Phase all{0};
    for (const CudaLaunch* twin : some) all.work += twin->geometry_.items;
    BlockSearch::Choice choice = first.module_->choose(request_for(first.schedule_, all));
    const std::int64_t per_block = ceil_div(all.work, std::exchange(choice.grid, 0));
    first.table_.assign(room * (each + 1), INT64_MAX);
    for (std::size_t i = 0; i < some.size(); ++i) {
      some[i]->set_phase(0, nullptr);
      first.table_[i] = choice.grid += ceil_div(some[i]->geometry_.items, per_block);
      std::ranges::copy(some[i]->words_, &first.table_[room + i * each]);
    }
    sink.launch(first.module_, choice, first.table_, first.kernel_->has_checks);
  }
}

}  // namespace kfuse::jit::cuda
