// The C ABI for making, reading and evaluating tensors.

#include "capi/bridge.hpp"

using namespace kfuse;
using namespace kfuse::capi;

namespace {

std::vector<Assignment> assignments_from(kfuse_tensor* const* destinations,
                                         kfuse_tensor* const* values, size_t count) {
  std::vector<Tensor> written = tensors_from(values, count);
  std::vector<Assignment> assignments;
  for (kfuse_tensor* destination : list(destinations, count, "the list of destinations"))
    assignments.emplace_back(given(destination, "a destination").value,
                             std::move(written[assignments.size()]));
  return assignments;
}

}  // namespace

kfuse_status kfuse_tensor_create(const kfuse_engine* engine, const void* data, kfuse_dtype dtype,
                                 const int64_t* shape, size_t ndim, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] {
    return from(engine).tensor(data, dtype_from(dtype), dims_from(shape, ndim));
  });
}

kfuse_status kfuse_borrow(const kfuse_engine* engine, void* data, kfuse_dtype dtype,
                          const int64_t* shape, const int64_t* strides, size_t ndim, bool read_only,
                          void (*release)(void*), void* user, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] {
    const auto borrow = [&](auto* memory) {
      return from(engine).borrow(
          memory, dtype_from(dtype), dims_from(shape, ndim),
          dims_from(strides, strides != nullptr ? ndim : 0),
          release != nullptr ? Engine::Release([=] { release(user); }) : nullptr);
    };
    return read_only ? borrow(static_cast<const void*>(data)) : borrow(data);
  });
}

kfuse_status kfuse_full(const kfuse_engine* engine, const int64_t* shape, size_t ndim,
                        kfuse_operand value, kfuse_dtype dtype, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] {
    return from(engine).full(dims_from(shape, ndim), scalar_from(value), dtype_from(dtype));
  });
}

kfuse_status kfuse_arange(const kfuse_engine* engine, kfuse_operand start, kfuse_operand stop,
                          kfuse_operand step, kfuse_dtype dtype, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] {
    return from(engine).arange(scalar_from(start), scalar_from(stop), scalar_from(step),
                               dtype_from(dtype));
  });
}

kfuse_status kfuse_tensor_share(const kfuse_tensor* tensor, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] { return from(tensor); });
}

void kfuse_tensor_free(kfuse_tensor* tensor) { delete tensor; }

kfuse_status kfuse_tensor_describe(const kfuse_tensor* tensor, kfuse_view* view) {
  return guard(__func__, [&] {
    const Tensor& x = from(tensor);
    given(view, "the view") = view_of({nullptr, x.dtype(), x.shape(), {}, x.device()});
  });
}

kfuse_status kfuse_tensor_memory(const kfuse_tensor* tensor, kfuse_view* view) {
  return guard(__func__, [&] { given(view, "the view") = view_of(from(tensor).memory()); });
}

kfuse_status kfuse_tensor_read(const kfuse_tensor* tensor, void* destination, size_t bytes) {
  return guard(__func__, [&] { from(tensor).read(destination, bytes); });
}

kfuse_status kfuse_tensor_to_string(const kfuse_tensor* tensor, char** text) {
  return produce(__func__, text, [&] { return copy_of(to_string(from(tensor))); });
}

kfuse_status kfuse_tensor_to_device(const kfuse_tensor* tensor, kfuse_device device,
                                    kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] { return from(tensor).to_device(from(device)); });
}

kfuse_status kfuse_from_dlpack(const kfuse_engine* engine, DLManagedTensorVersioned* managed,
                               kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] { return from_dlpack(from(engine), managed); });
}

kfuse_status kfuse_from_legacy_dlpack(const kfuse_engine* engine, DLManagedTensor* managed,
                                      kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] { return from_dlpack(from(engine), managed); });
}

kfuse_status kfuse_to_dlpack(const kfuse_tensor* tensor, DLManagedTensorVersioned** out) {
  return produce(__func__, out, [&] { return to_dlpack(from(tensor)); });
}

kfuse_status kfuse_to_legacy_dlpack(const kfuse_tensor* tensor, DLManagedTensor** out) {
  return produce(__func__, out, [&] { return to_legacy_dlpack(from(tensor)); });
}

kfuse_status kfuse_eval(const kfuse_engine* engine, kfuse_tensor* const* tensors, size_t count) {
  return guard(__func__, [&] { from(engine).eval(tensors_from(tensors, count)); });
}

kfuse_status kfuse_eval_into(const kfuse_engine* engine, kfuse_tensor* const* destinations,
                             kfuse_tensor* const* values, size_t count) {
  return guard(__func__,
               [&] { from(engine).eval_into(assignments_from(destinations, values, count)); });
}

kfuse_status kfuse_settle(const kfuse_engine* engine, const void* data, size_t bytes) {
  return guard(__func__, [&] { from(engine).settle(data, bytes); });
}

kfuse_status kfuse_synchronize(const kfuse_engine* engine) {
  return guard(__func__, [&] { from(engine).synchronize(); });
}

kfuse_status kfuse_explain(const kfuse_engine* engine, kfuse_tensor* const* tensors, size_t count,
                           char** text) {
  return produce(__func__, text,
                 [&] { return copy_of(from(engine).explain(tensors_from(tensors, count))); });
}

kfuse_status kfuse_explain_dot(const kfuse_engine* engine, kfuse_tensor* const* tensors,
                               size_t count, char** text) {
  return produce(__func__, text,
                 [&] { return copy_of(from(engine).explain_dot(tensors_from(tensors, count))); });
}

kfuse_status kfuse_explain_into(const kfuse_engine* engine, kfuse_tensor* const* destinations,
                                kfuse_tensor* const* values, size_t count, char** text) {
  return produce(__func__, text, [&] {
    return copy_of(from(engine).explain(assignments_from(destinations, values, count)));
  });
}

kfuse_status kfuse_explain_into_dot(const kfuse_engine* engine, kfuse_tensor* const* destinations,
                                    kfuse_tensor* const* values, size_t count, char** text) {
  return produce(__func__, text, [&] {
    return copy_of(from(engine).explain_dot(assignments_from(destinations, values, count)));
  });
}
