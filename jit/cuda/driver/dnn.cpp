#include "jit/cuda/driver/dnn.hpp"

#include "jit/cuda/driver/library_search.hpp"

namespace kfuse::jit::cuda {
namespace {

constexpr std::size_t most_dnn_workspace_bytes = std::size_t{1} << 30;
constexpr std::size_t most_plans = 1024;

namespace dnn {
// NOLINTBEGIN(performance-enum-size): they are passed to C.
enum Kind : int {
  convolution = 1,
  engine = 2,
  engine_config = 3,
  heuristic = 4,
  execution_plan = 5,
  operation_graph = 15,
  variant_pack = 16,
  tensor = 17,
  device_properties = 38,
};
enum Type : int {
  of_handle = 0,
  of_dtype = 1,
  of_int64 = 3,
  of_double = 5,
  of_pointer = 6,
  of_mode = 7,
  of_heuristic_mode = 8,
  of_note = 11,
  of_descriptor = 15,
  of_char = 24,
};
enum Attribute : int {
  compute_type = 100,
  mode = 101,
  dilations = 102,
  filter_strides = 103,
  post_paddings = 104,
  pre_paddings = 105,
  spatial_dimensions = 106,
  heuristic_mode = 200,
  heuristic_graph = 201,
  heuristic_results = 202,
  heuristic_device = 204,
  config_engine = 300,
  plan_handle = 400,
  plan_config = 401,
  plan_workspace = 402,
  plan_device = 407,
  graph_handle = 800,
  graph_operations = 801,
  byte_alignment = 900,
  data_type = 901,
  dimensions = 902,
  strides = 903,
  unique_id = 906,
  pack_ids = 1000,
  pack_pointers = 1001,
  pack_workspace = 1003,
  numerical_notes = 1303,
  device_json = 2702,
};
// NOLINTEND(performance-enum-size)
constexpr int cross_correlation = 1;
constexpr int quick_heuristic = 3;
constexpr int fallback_heuristic = 2;
constexpr int tensor_core_note = 0;
constexpr int last_unwanted_note =
    8;  // From 1: narrower inputs or sums, FFTs, any order, Winograd.

/// Its kind of descriptor, and the attribute for alpha. Those for beta and the geometry follow.
struct Operation {
  int kind;
  int alpha;
  std::array<int, 3> tensors;
};
constexpr std::array<Operation, 3> operations = {
    {{10, 700, {704, 703, 705}}, {12, 706, {710, 709, 711}}, {11, 712, {716, 715, 717}}}};
constexpr std::array<std::int64_t, 3> ids = {1, 2, 3};

int code_of(DType dtype) {
  return dtype == DType::float32   ? 0
         : dtype == DType::float64 ? 1
         : dtype == DType::float16 ? 2
                                   : 9;
}
bool is_unsupported(int status) { return status / 1000 == 3; }
}  // namespace dnn

}  // namespace

struct DnnLibrary::Functions {
  explicit Functions(const std::string& path) : file("cuDNN", path) {
    file.find("cudnnGetLastErrorString", last_error);
    file.find("cudnnGetErrorString", name_of);
    file.find("cudnnCreate", create_handle);
    file.find("cudnnDestroy", destroy_handle);
    file.find("cudnnSetStream", set_stream);
    file.find("cudnnBackendCreateDescriptor", create);
    file.find("cudnnBackendDestroyDescriptor", destroy);
    file.find("cudnnBackendSetAttribute", set);
    file.find("cudnnBackendGetAttribute", get);
    file.find("cudnnBackendFinalize", finalize);
    file.find("cudnnBackendExecute", execute);
  }

  void check(int status) const {
    if (status == 0) return;
    std::array<char, 512> detail{};
    last_error(detail.data(), detail.size());
    ir::fail(status == 4003 || status == 4004 ? ErrorCode::out_of_memory : ErrorCode::device_failed,
             "cuDNN failed on a convolution: {} {}", name_of(status), detail.data());
  }

  SharedLibrary file;
  void (*last_error)(char*, std::size_t) = nullptr;
  const char* (*name_of)(int) = nullptr;
  int (*create_handle)(Handle*) = nullptr;
  int (*destroy_handle)(Handle) = nullptr;
  int (*set_stream)(Handle, Handle) = nullptr;
  int (*create)(int, Handle*) = nullptr;
  int (*destroy)(Handle) = nullptr;
  int (*set)(Handle, int, int, std::int64_t, const void*) = nullptr;
  int (*get)(Handle, int, int, std::int64_t, std::int64_t*, void*) = nullptr;
  int (*finalize)(Handle) = nullptr;
  int (*execute)(Handle, Handle, Handle) = nullptr;
};

class DnnLibrary::Descriptor {
 public:
  Descriptor(const Functions& library, int kind) : library_(library) {
    Handle made = nullptr;
    library.check(library.create(kind, &made));
    held = {made, [destroy = library.destroy](Handle descriptor) {
              if (Driver::is_usable()) destroy(descriptor);
            }};
  }

  template <std::ranges::contiguous_range Values>
  Descriptor& set(int attribute, dnn::Type type, const Values& values) {
    library_.check(library_.set(held.get(), attribute, type, std::ssize(values),
                                static_cast<const void*>(std::data(values))));
    return *this;
  }
  Descriptor& set(int attribute, dnn::Type type, auto value)
    requires std::is_scalar_v<decltype(value)>
  {
    return set(attribute, type, std::array{value});
  }
  Descriptor& set(int attribute, const Descriptor& other) {
    return set(attribute, dnn::of_descriptor, other.held.get());
  }
  /// Fills as many as it has, and drops the rest.
  template <class T>
  [[nodiscard]] std::vector<T> get(int attribute, dnn::Type type, std::vector<T> values) const {
    std::int64_t count = 0;
    const int status = library_.get(held.get(), attribute, type, std::ssize(values), &count,
                                    static_cast<void*>(values.data()));
    if (!dnn::is_unsupported(status)) library_.check(status);
    values.resize(status == 0 ? std::min(values.size(), static_cast<std::size_t>(count)) : 0);
    return values;
  }
  /// Returns whether the library supports it.
  [[nodiscard]] bool try_to_finish() const {
    const int status = library_.finalize(held.get());
    if (!dnn::is_unsupported(status)) library_.check(status);
    return status == 0;
  }
  Descriptor& finish() {
    library_.check(library_.finalize(held.get()));
    return *this;
  }

  std::shared_ptr<void> held;

 private:
  const Functions& library_;
};

DnnLibrary::DnnLibrary(const std::string& path) : functions_(std::make_unique<Functions>(path)) {}
DnnLibrary::~DnnLibrary() = default;

Handle DnnLibrary::make_handle() const {
  Handle made = nullptr;
  functions_->check(functions_->create_handle(&made));
  return made;
}

void DnnLibrary::destroy(Handle handle) const {
  functions_->check(functions_->destroy_handle(handle));
}

std::shared_ptr<const DnnLibrary::Plan> DnnLibrary::plan(const Convolution& convolution,
                                                         Handle handle,
                                                         std::string_view properties) const {
  using namespace dnn;
  constexpr std::size_t most_configs = 32;
  const Functions& library = *functions_;
  auto result = std::make_shared<Plan>();
  const auto make = [&](int kind) {
    Descriptor made(library, kind);
    result->descriptors.push_back(made.held);
    return made;
  };
  const Operation& names = operations[static_cast<std::size_t>(convolution.kind)];
  Descriptor operation = make(names.kind);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    operation.set(names.tensors[i], make(tensor)
                                        .set(data_type, of_dtype, code_of(convolution.dtype))
                                        .set(dimensions, of_int64, convolution.tensors[i].extents)
                                        .set(strides, of_int64, convolution.tensors[i].strides)
                                        .set(unique_id, of_int64, ids[i])
                                        .set(byte_alignment, of_int64, Convolution::alignment)
                                        .finish());
  }
  const bool is_double = convolution.dtype == DType::float64;
  operation.set(names.alpha, of_double, 1.0).set(names.alpha + 1, of_double, 0.0);
  operation.set(
      names.alpha + 2,
      make(dnn::convolution)
          .set(compute_type, of_dtype, code_of(is_double ? DType::float64 : DType::float32))
          .set(mode, of_mode, cross_correlation)
          .set(spatial_dimensions, of_int64, std::int64_t{std::ssize(convolution.strides)})
          .set(pre_paddings, of_int64, convolution.before)
          .set(post_paddings, of_int64, convolution.after)
          .set(dilations, of_int64, convolution.dilations)
          .set(filter_strides, of_int64, convolution.strides)
          .finish());
  if (!operation.try_to_finish()) return nullptr;
  Descriptor graph = make(operation_graph).set(graph_operations, operation);
  if (handle != nullptr) graph.set(graph_handle, of_handle, handle);
  if (!graph.try_to_finish()) return nullptr;
  std::optional<Descriptor> device;
  if (handle == nullptr)
    device.emplace(make(device_properties).set(device_json, of_char, properties).finish());

  // On tensor cores float32 would be rounded to TF32.
  const auto is_unwanted = [&](int note) {
    return note == tensor_core_note ? convolution.dtype == DType::float32
                                    : note <= last_unwanted_note;
  };
  for (const int how : {quick_heuristic, fallback_heuristic}) {
    Descriptor advice =
        make(heuristic).set(heuristic_graph, graph).set(heuristic_mode, of_heuristic_mode, how);
    if (device) advice.set(heuristic_device, *device);
    if (!advice.try_to_finish()) continue;
    std::vector<Descriptor> configs;
    std::vector<Handle> handles;
    while (configs.size() < most_configs)
      handles.push_back(configs.emplace_back(library, engine_config).held.get());
    for (const Descriptor& config :
         std::span(configs).first(advice.get(heuristic_results, of_descriptor, handles).size())) {
      const Descriptor its_engine(library, engine);
      if (config.get(config_engine, of_descriptor, std::vector{its_engine.held.get()}).empty() ||
          std::ranges::any_of(its_engine.get(numerical_notes, of_note, std::vector<int>(16)),
                              is_unwanted))
        continue;
      Descriptor candidate(library, execution_plan);
      device ? candidate.set(plan_device, *device) : candidate.set(plan_handle, of_handle, handle);
      // An engine may fail to build for reasons of its own, and the next may not.
      if (library.finalize(candidate.set(plan_config, config).held.get()) != 0) continue;
      result->workspace_bytes = static_cast<std::size_t>(
          candidate.get(plan_workspace, of_int64, std::vector<std::int64_t>(1)).at(0));
      if (result->workspace_bytes > most_dnn_workspace_bytes) continue;
      result->descriptors.insert(result->descriptors.end(), {config.held, candidate.held});
      return result;
    }
  }
  return nullptr;
}

void DnnLibrary::run(const Plan& plan, const Convolution::Addresses& addresses,
                     std::byte* workspace, Handle handle, Handle stream) const {
  Descriptor pack(*functions_, dnn::variant_pack);
  pack.set(dnn::pack_ids, dnn::of_int64, dnn::ids)
      .set(dnn::pack_pointers, dnn::of_pointer, addresses)
      .set(dnn::pack_workspace, dnn::of_pointer, workspace)
      .finish();
  functions_->check(functions_->set_stream(handle, stream));
  functions_->check(functions_->execute(handle, plan.descriptors.back().get(), pack.held.get()));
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
    ir::fail(ErrorCode::device_unavailable, "conv: KFUSE_CUDNN does not name a usable cuDNN 9.{}",
             failures);
  has_searched_ = true;
  if (library_ && handle_ == nullptr) handle_ = library_->make_handle();
  return handle_ != nullptr;
}

std::shared_ptr<const DnnLibrary::Plan> Dnn::plan(const Convolution& convolution) {
  require_usable_driver();
  const Gpu::Relaxed relaxed(gpu_);
  const std::lock_guard lock(mutex_);
  if (!open()) return nullptr;
  if (const auto found = plans_.find(convolution); found != plans_.end()) return found->second;
  if (plans_.size() == most_plans) plans_.clear();
  return plans_[convolution] = library_->plan(convolution, handle_);
}

void Dnn::run(const DnnLibrary::Plan& plan, const Convolution::Addresses& addresses,
              std::byte* workspace, Handle stream) {
  const std::lock_guard lock(mutex_);
  library_->run(plan, addresses, workspace, handle_, stream);
}

}  // namespace kfuse::jit::cuda
