// The C ABI for saved programs, and for what a program takes and gives.

#include "capi/bridge.hpp"

using namespace kfuse;
using namespace kfuse::capi;

namespace {

const Parameter& parameter_at(const std::vector<Parameter>& all, std::size_t index) {
  if (index >= all.size())
    ir::fail(ErrorCode::invalid_argument, "the index is {}, and there are {}", index, all.size());
  return all[index];
}

void describe_parameter(const Parameter& from, kfuse_parameter* out) {
  sized_struct(out, "the parameter") = {.struct_size = sizeof *out,
                                        .name = from.name.c_str(),
                                        .dtype = static_cast<kfuse_dtype>(from.dtype),
                                        .ndim = from.example.size(),
                                        .is_written = from.is_written,
                                        .is_state = from.initial.defined()};
  std::ranges::copy(from.example, out->example);
}

}  // namespace

kfuse_status kfuse_program_save(const kfuse_program* program, const char* path) {
  return guard(__func__, [&] {
    if (const auto& externals = from(program).interface().externals; !externals.empty()) {
      ir::fail(ErrorCode::invalid_argument,
               "the program calls the external op {}, and a file holds no code", externals[0]);
    }
    from(program).save(&given(path, "the path"));
  });
}

kfuse_status kfuse_program_load(const kfuse_engine* engine, const char* path, bool verify,
                                kfuse_program** program) {
  return produce(__func__, program, [&] {
    return new kfuse_program{Program::load(from(engine), &given(path, "the path"), {verify})};
  });
}

kfuse_status kfuse_program_from_bytes(const kfuse_engine* engine, const void* data, size_t bytes,
                                      kfuse_program** program) {
  return produce(__func__, program, [&] {
    const std::span file = list(static_cast<const char*>(data), bytes, "the data");
    return new kfuse_program{Program::from_bytes(from(engine), {file.data(), bytes}, {true})};
  });
}

kfuse_status kfuse_program_counts(const kfuse_program* program, size_t* inputs, size_t* sizes,
                                  size_t* results) {
  return guard(__func__, [&] {
    const Interface& interface = from(program).interface();
    if (inputs != nullptr) *inputs = interface.inputs.size();
    if (sizes != nullptr) *sizes = interface.sizes.size();
    if (results != nullptr) *results = interface.results.size();
  });
}

kfuse_status kfuse_program_input(const kfuse_program* program, size_t index,
                                 kfuse_parameter* input) {
  return guard(__func__, [&] {
    describe_parameter(parameter_at(from(program).interface().inputs, index), input);
  });
}

kfuse_status kfuse_program_result(const kfuse_program* program, size_t index,
                                  kfuse_parameter* result) {
  return guard(__func__, [&] {
    describe_parameter(parameter_at(from(program).interface().results, index), result);
  });
}

kfuse_status kfuse_program_new_state(const kfuse_program* program, size_t index,
                                     kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] {
    return parameter_at(from(program).interface().inputs, index).new_state();
  });
}
