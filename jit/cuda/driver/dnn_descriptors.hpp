#pragma once

// The part of cuDNN 9's graph API that kfuse calls. The numbers are its header's.

#include "jit/cuda/driver/driver.hpp"
#include "jit/cuda/driver/shared_library.hpp"

#include <array>
#include <memory>
#include <ranges>
#include <vector>

namespace kfuse::jit::cuda::dnn {

// NOLINTBEGIN(performance-enum-size): they are passed to C.
enum Kind : int {
  pointwise = 0,
  convolution = 1,
  engine = 2,
  engine_config = 3,
  heuristic = 4,
  execution_plan = 5,
  pointwise_operation = 13,
  operation_graph = 15,
  variant_pack = 16,
  tensor = 17,
  device_properties = 38,
  attention_operation = 41,
  band_mask_operation = 44,
};
enum Type : int {
  of_handle = 0,
  of_dtype = 1,
  of_bool = 2,
  of_int64 = 3,
  of_double = 5,
  of_pointer = 6,
  of_mode = 7,
  of_heuristic_mode = 8,
  of_note = 11,
  of_pointwise_mode = 14,
  of_descriptor = 15,
  of_char = 24,
};
enum Attribute : int {
  pointwise_mode = 0,
  pointwise_type = 1,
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
  pointwise_function = 750,
  pointwise_x = 751,
  pointwise_b = 752,
  pointwise_y = 753,
  graph_handle = 800,
  graph_operations = 801,
  byte_alignment = 900,
  data_type = 901,
  dimensions = 902,
  strides = 903,
  unique_id = 906,
  is_virtual = 907,
  is_by_value = 908,
  pack_ids = 1000,
  pack_pointers = 1001,
  pack_workspace = 1003,
  numerical_notes = 1303,
  device_json = 2702,
  attention_q = 2800,  ///< Those for k, v and the result follow.
  attention_scale = 2805,
  attention_subgraph = 2811,
  subgraph_input = 2812,
  subgraph_output = 2813,
  band_x = 3000,
  band_fill = 3005,
  band_y = 3006,
  band_comparison = 3007,
};
// NOLINTEND(performance-enum-size)

inline bool is_unsupported(int status) { return status / 1000 == 3; }

struct Functions {
  explicit Functions(const std::string& path) : file("cuDNN", path) {
    file.find("cudnnGetLastErrorString", last_error);
    file.find("cudnnGetErrorString", name_of);
    file.find("cudnnGetVersion", version);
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
             "cuDNN failed: {} {}", name_of(status), detail.data());
  }

  SharedLibrary file;
  void (*last_error)(char*, std::size_t) = nullptr;
  const char* (*name_of)(int) = nullptr;
  std::size_t (*version)() = nullptr;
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

class Descriptor {
 public:
  Descriptor(const Functions& library, int kind) : library_(library) {
    Handle made = nullptr;
    library.check(library.create(kind, &made));
    held = {made, [destroy = library.destroy](Handle descriptor) {
              if (Driver::is_usable()) destroy(descriptor);
            }};
  }

  template <std::ranges::contiguous_range Values>
  Descriptor& set(int attribute, Type type, const Values& values) {
    library_.check(library_.set(held.get(), attribute, type, std::ssize(values),
                                static_cast<const void*>(std::data(values))));
    return *this;
  }
  Descriptor& set(int attribute, Type type, auto value)
    requires std::is_scalar_v<decltype(value)>
  {
    return set(attribute, type, std::array{value});
  }
  Descriptor& set(int attribute, const Descriptor& other) {
    return set(attribute, of_descriptor, other.held.get());
  }
  /// Fills as many as it has, and drops the rest.
  template <class T>
  [[nodiscard]] std::vector<T> get(int attribute, Type type, std::vector<T> values) const {
    std::int64_t count = 0;
    const int status = library_.get(held.get(), attribute, type, std::ssize(values), &count,
                                    static_cast<void*>(values.data()));
    if (!is_unsupported(status)) library_.check(status);
    values.resize(status == 0 ? std::min(values.size(), static_cast<std::size_t>(count)) : 0);
    return values;
  }
  /// Returns whether the library supports it.
  [[nodiscard]] bool try_to_finish() const {
    const int status = library_.finalize(held.get());
    if (!is_unsupported(status)) library_.check(status);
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

}  // namespace kfuse::jit::cuda::dnn
