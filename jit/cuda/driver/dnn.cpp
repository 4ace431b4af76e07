#include "jit/cuda/driver/dnn.hpp"

#include "ir/types.hpp"
#include "jit/cuda/driver/library_search.hpp"

#include <cmath>
#include <numeric>

namespace kfuse::jit::cuda {
namespace {

constexpr std::size_t most_dnn_workspace_bytes = std::size_t{1} << 30;
constexpr std::size_t most_plans = 1024;
constexpr std::size_t most_configs = 32;
// cuDNN compiles attention for each shape, so it gets only lengths that look chosen, and that are
// long enough to repay copying the operands and ending a CUDA graph. No card has timed this.
constexpr std::int64_t least_whole_length = 512;
constexpr std::int64_t whole_length_step = 64;

constexpr int quick_heuristic = 3;
constexpr int fallback_heuristic = 2;
constexpr int tensor_core_note = 0;
// From 1: narrower inputs or sums, FFTs, any order, Winograd.
constexpr int last_unwanted_note = 8;

}  // namespace

/// Goes through the engines that the library suggests for some work.
class DnnLibrary::Search {
 public:
  Search(const dnn::Functions& library, const DnnWork& work, Handle handle,
         std::string_view properties)
      : graph(
            std::visit([&](const auto& each) { return dnn::Graph(library, handle, each); }, work)),
        library_(library) {
    if (handle != nullptr) return;
    device.emplace(graph.make(dnn::device_properties)
                       .set(dnn::device_json, dnn::of_char, properties)
                       .finish());
  }

  /// Shows `take` the config of each that keeps the arithmetic, until it returns true.
  bool until(const std::function<bool(const dnn::Descriptor&)>& take) {
    using namespace dnn;
    if (!graph.whole) return false;
    const Descriptor& whole = *graph.whole;
    for (const int how : {quick_heuristic, fallback_heuristic}) {
      Descriptor advice = graph.make(heuristic)
                              .set(heuristic_graph, whole)
                              .set(heuristic_mode, of_heuristic_mode, how);
      if (device) advice.set(heuristic_device, *device);
      if (!advice.try_to_finish()) continue;
      std::vector<Descriptor> configs;
      std::vector<Handle> handles;
      while (configs.size() < most_configs)
        handles.push_back(configs.emplace_back(library_, engine_config).held.get());
      for (const Descriptor& config :
           std::span(configs).first(advice.get(heuristic_results, of_descriptor, handles).size())) {
        if (keeps_arithmetic(config) && take(config)) return true;
      }
    }
    return false;
  }

  dnn::Graph graph;
  std::optional<dnn::Descriptor> device;

 private:
  [[nodiscard]] bool keeps_arithmetic(const dnn::Descriptor& config) const {
    using namespace dnn;
    const Descriptor its_engine(library_, engine);
    if (config.get(config_engine, of_descriptor, std::vector{its_engine.held.get()}).empty())
      return false;
    const std::vector notes = its_engine.get(numerical_notes, of_note, std::vector<int>(16));
    const auto is_unwanted = [&](int note) {
      return note == tensor_core_note ? !graph.may_use_tensor_cores : note <= last_unwanted_note;
    };
    return std::ranges::none_of(notes, is_unwanted);
  }

  const dnn::Functions& library_;
};

Handle DnnLibrary::make_handle() const {
  Handle made = nullptr;
  functions_.check(functions_.create_handle(&made));
  return made;
}

void DnnLibrary::destroy(Handle handle) const {
  functions_.check(functions_.destroy_handle(handle));
}

std::shared_ptr<const DnnLibrary::Plan> DnnLibrary::plan(const DnnWork& work, Handle handle,
                                                         std::string_view properties) const {
  using namespace dnn;
  Search search(functions_, work, handle, properties);
  auto result = std::make_shared<Plan>();
  const auto builds = [&](const Descriptor& config) {
    Descriptor candidate(functions_, execution_plan);
    search.device ? candidate.set(plan_device, *search.device)
                  : candidate.set(plan_handle, of_handle, handle);
    // An engine may fail to build for reasons of its own, and the next may not.
    if (functions_.finalize(candidate.set(plan_config, config).held.get()) != 0) return false;
    *result = {search.graph.descriptors, search.graph.tensor_count,
               static_cast<std::size_t>(
                   candidate.get(plan_workspace, of_int64, std::vector<std::int64_t>(1)).at(0))};
    result->descriptors.insert(result->descriptors.end(), {config.held, candidate.held});
    return result->workspace_bytes <= most_dnn_workspace_bytes;
  };
  return search.until(builds) ? result : nullptr;
}

std::size_t DnnLibrary::count_engines(const DnnWork& work, std::string_view properties) const {
  std::size_t count = 0;
  Search(functions_, work, nullptr, properties).until([&](const auto&) { return ++count, false; });
  return count;
}

void DnnLibrary::run(const Plan& plan, std::span<const std::int64_t> addresses,
                     std::byte* workspace, Handle handle, Handle stream) const {
  std::vector<std::int64_t> ids(static_cast<std::size_t>(plan.tensor_count));
  std::iota(ids.begin(), ids.end(), 1);
  dnn::Descriptor pack(functions_, dnn::variant_pack);
  pack.set(dnn::pack_ids, dnn::of_int64, ids)
      .set(dnn::pack_pointers, dnn::of_pointer, addresses.first(ids.size()))
      .set(dnn::pack_workspace, dnn::of_pointer, workspace)
      .finish();
  functions_.check(functions_.set_stream(handle, stream));
  functions_.check(functions_.execute(handle, plan.descriptors.back().get(), pack.held.get()));
}

Dnn::~Dnn() {
  if (handle_ == nullptr) return;
  gpu_.clean_up([&] {
    plans_.clear();
    library_->destroy(handle_);
  });
}

bool Dnn::open() {
  std::string failures;
  for (const std::string& candidate :
       has_searched_ ? std::vector<std::string>() : library_candidates(cudnn_library, path_)) {
    try {
      if (!library_) library_ = std::make_unique<DnnLibrary>(candidate);
    } catch (const Error& error) {
      failures += fmt::format("\n  {}", error.what());
    }
  }
  if (!library_ && !path_.empty())
    ir::fail(ErrorCode::device_unavailable, "KFUSE_CUDNN does not name a usable cuDNN 9.{}",
             failures);
  has_searched_ = true;
  if (library_ && handle_ == nullptr) handle_ = library_->make_handle();
  return handle_ != nullptr;
}

std::shared_ptr<const DnnLibrary::Plan> Dnn::plan(const DnnWork& work) {
  require_usable_driver();
  const Gpu::Relaxed relaxed(gpu_);
  const std::lock_guard lock(mutex_);
  if (!open()) return nullptr;
  if (const auto found = plans_.find(work); found != plans_.end()) return found->second;
  if (plans_.size() == most_plans) plans_.clear();
  return plans_[work] = library_->plan(work, handle_);
}

void Dnn::run(const DnnLibrary::Plan& plan, std::span<const std::int64_t> addresses,
              std::byte* workspace, Handle stream) {
  const std::lock_guard lock(mutex_);
  library_->run(plan, addresses, workspace, handle_, stream);
}

std::optional<WholeOp> Dnn::take_whole(const Attention& attention, float scale) {
  const auto looks_chosen = [](std::int64_t length) {
    return length >= least_whole_length && length % whole_length_step == 0;
  };
  // Its mask lines the first query up with the first key, and kfuse's the last with the last.
  if (!ir::is_half(attention.dtype) || !looks_chosen(attention.queries) ||
      !looks_chosen(attention.keys) || (attention.is_causal && attention.queries != attention.keys))
    return std::nullopt;
  const std::shared_ptr<const DnnLibrary::Plan> made = plan(attention);
  if (!made) return std::nullopt;
  const auto call = [this, made, scale](const ExternalCall& given) {
    const float hidden = -HUGE_VALF;
    const auto at = [](const void* data) { return reinterpret_cast<std::int64_t>(data); };
    run(*made,
        std::array{at(given.inputs[0].data), at(given.inputs[1].data), at(given.inputs[2].data),
                   at(given.outputs[0].data), at(&scale), at(&hidden)},
        static_cast<std::byte*>(given.outputs[1].data), given.stream);
  };
  return WholeOp{{.name = "cuDNN attention", .cuda = call}, made->workspace_bytes};
}

}  // namespace kfuse::jit::cuda
