// The C ABI for external ops.

#include "capi/bridge.hpp"

using namespace kfuse;
using namespace kfuse::capi;

namespace {

std::function<void(const ExternalCall&)> wrap(kfuse_external_function function,
                                              std::shared_ptr<void> user) {
  if (function == nullptr) return nullptr;
  return [function, user = std::move(user)](const ExternalCall& call) {
    std::vector<kfuse_view> views;
    for (const auto side : {call.inputs, call.outputs}) {
      for (const MemoryView& memory : side) views.push_back(view_of(memory));
    }
    const std::size_t inputs = call.inputs.size();
    const kfuse_external_call given{sizeof given,   views.data(),        inputs,
                                    &views[inputs], call.outputs.size(), call.stream};
    if (const char* message = function(user.get(), &given)) throw std::runtime_error(message);
  };
}

decltype(ExternalOp::gradient) wrap(kfuse_gradient_function function, std::shared_ptr<void> user) {
  if (function == nullptr) return nullptr;
  return [function, user = std::move(user)](const auto& inputs, const auto& outputs,
                                            const auto& gradients) {
    std::vector<Tensor> all;
    for (const auto* part : {&inputs, &outputs, &gradients})
      all.insert(all.end(), part->begin(), part->end());
    return call_with_handles(all, inputs.size(), [&](auto* handles, auto* results) {
      auto* after = handles + inputs.size();
      return function(user.get(), handles, after, after + outputs.size(), results);
    });
  };
}

ExternalOutput output_from(const kfuse_external_output& output) {
  return {dims_from(output.shape, output.ndim), dtype_from(output.dtype)};
}

ExternalOutput output_from(const kfuse_sized_output& output) {
  return {shape_from(output.shape, output.ndim), dtype_from(output.dtype)};
}

void call_external(const kfuse_engine* engine, const kfuse_external_op* op,
                   const kfuse_external_input* inputs, size_t input_count, const auto* outputs,
                   size_t output_count, kfuse_tensor** results) {
  const kfuse_external_op external = sized_struct(op, "the op");
  const std::shared_ptr<void> user(
      external.user, external.release != nullptr ? external.release : [](void*) {});
  fill_results(results, output_count, [&] {
    std::vector<ExternalInput> ins;
    for (const kfuse_external_input& input : list(inputs, input_count, "the list of inputs"))
      ins.push_back({from(input.tensor), enum_from(input.layout, Layout::strided, "layout")});
    std::vector<ExternalOutput> outs;
    for (const auto& output : list(outputs, output_count, "the list of outputs"))
      outs.push_back(output_from(output));
    return from(engine).call({&given(external.name, "the op's name"), wrap(external.cpu, user),
                              wrap(external.cuda, user), wrap(external.gradient, user)},
                             std::move(ins), outs);
  });
}

}  // namespace

kfuse_status kfuse_call(const kfuse_engine* engine, const kfuse_external_op* op,
                        const kfuse_external_input* inputs, size_t input_count,
                        const kfuse_external_output* outputs, size_t output_count,
                        kfuse_tensor** results) {
  return guard(__func__, [&] {
    call_external(engine, op, inputs, input_count, outputs, output_count, results);
  });
}

kfuse_status kfuse_sized_call(const kfuse_engine* engine, const kfuse_external_op* op,
                              const kfuse_external_input* inputs, size_t input_count,
                              const kfuse_sized_output* outputs, size_t output_count,
                              kfuse_tensor** results) {
  return guard(__func__, [&] {
    call_external(engine, op, inputs, input_count, outputs, output_count, results);
  });
}
