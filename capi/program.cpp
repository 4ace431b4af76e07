// The C ABI for programs and their sizes.

#include "capi/bridge.hpp"

#include <set>

using namespace kfuse;
using namespace kfuse::capi;

struct kfuse_program {  // NOLINT(readability-identifier-naming)
  Program value;
  std::size_t result_count;
};

namespace {

constexpr std::size_t most_results = 1 << 20;

kfuse_status produce_size(const char* function, kfuse_size* out, const auto& make) {
  return guard(function, [&] { result(out) = std::bit_cast<kfuse_size>(make()); });
}

std::vector<sized::Slice> sized_slices_from(const kfuse_sized_range* ranges, size_t count) {
  std::vector<sized::Slice> slices;
  for (const kfuse_sized_range& range : list(ranges, count, "the list of ranges"))
    slices.push_back({from(range.start), from(range.stop), from(range.step)});
  return slices;
}

std::vector<Tensor> call_function(kfuse_program_function function, void* user,
                                  const std::vector<Tensor>& inputs, const std::vector<Size>& sizes,
                                  std::size_t result_count) {
  std::vector<kfuse_tensor> stand_ins(inputs.size());
  std::vector<kfuse_tensor*> arguments(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) arguments[i] = &(stand_ins[i] = {inputs[i]});
  std::vector<kfuse_size> numbers(sizes.size());
  std::ranges::transform(sizes, numbers.begin(),
                         [](Size size) { return std::bit_cast<kfuse_size>(size); });
  std::vector<kfuse_tensor*> results(result_count);
  const kfuse_status status = function(user, arguments.data(), numbers.data(), results.data());

  std::set<kfuse_tensor*> distinct(results.begin(), results.end());
  for (kfuse_tensor* argument : arguments) distinct.erase(argument);
  const std::vector<std::unique_ptr<kfuse_tensor>> owned(distinct.begin(), distinct.end());
  if (status != KFUSE_OK) {
    const bool is_ours = status > KFUSE_OK && status < KFUSE_INTERNAL;
    ir::fail(is_ours ? static_cast<ErrorCode>(status) : ErrorCode::callback_failed,
             "the function gave status {}. This thread's last error was: {}", status,
             kfuse_last_error());
  }
  if (distinct.contains(nullptr))
    ir::fail(ErrorCode::callback_failed, "the function left one of its results null");
  return tensors_from(results.data(), results.size());
}

using Method = Program::Tensors (Program::*)(Program::Tensors, const Program::Sizes&) const;

kfuse_status call_program(const char* function, Method method, const kfuse_program* program,
                          kfuse_tensor* const* inputs, size_t input_count, const kfuse_size* sizes,
                          size_t size_count, kfuse_tensor** results, size_t result_count) {
  return guard(function, [&] {
    fill_results(results, result_count, [&] {
      if (given(program, "the program").result_count != result_count) {
        ir::fail(ErrorCode::invalid_argument, "the program has {} results, and result_count is {}",
                 program->result_count, result_count);
      }
      return (program->value.*method)(tensors_from(inputs, input_count),
                                      sizes_from(sizes, size_count));
    });
  });
}

}  // namespace

kfuse_size kfuse_size_of(int64_t value) { return std::bit_cast<kfuse_size>(Size(value)); }

kfuse_status kfuse_extent(const kfuse_tensor* x, int64_t axis, kfuse_size* out) {
  return produce_size(__func__, out, [&] { return extent(from(x), axis); });
}

kfuse_status kfuse_size_add(kfuse_size a, kfuse_size b, kfuse_size* out) {
  return produce_size(__func__, out, [&] { return from(a) + from(b); });
}

kfuse_status kfuse_size_subtract(kfuse_size a, kfuse_size b, kfuse_size* out) {
  return produce_size(__func__, out, [&] { return from(a) - from(b); });
}

kfuse_status kfuse_size_multiply(kfuse_size a, kfuse_size b, kfuse_size* out) {
  return produce_size(__func__, out, [&] { return from(a) * from(b); });
}

kfuse_status kfuse_size_divide(kfuse_size a, kfuse_size b, kfuse_size* out) {
  return produce_size(__func__, out, [&] { return from(a) / from(b); });
}

kfuse_status kfuse_size_remainder(kfuse_size a, kfuse_size b, kfuse_size* out) {
  return produce_size(__func__, out, [&] { return from(a) % from(b); });
}

kfuse_status kfuse_sized_reshape(const kfuse_tensor* x, const kfuse_size* shape, size_t ndim,
                                 kfuse_tensor** out) {
  return produce_tensor(__func__, out,
                        [&] { return sized::reshape(from(x), sizes_from(shape, ndim)); });
}

kfuse_status kfuse_sized_broadcast_to(const kfuse_tensor* x, const kfuse_size* shape, size_t ndim,
                                      kfuse_tensor** out) {
  return produce_tensor(__func__, out,
                        [&] { return sized::broadcast_to(from(x), sizes_from(shape, ndim)); });
}

kfuse_status kfuse_sized_slice(const kfuse_tensor* x, const kfuse_sized_range* ranges, size_t count,
                               kfuse_tensor** out) {
  return produce_tensor(__func__, out,
                        [&] { return sized::slice(from(x), sized_slices_from(ranges, count)); });
}

kfuse_status kfuse_sized_slice_update(const kfuse_tensor* x, const kfuse_sized_range* ranges,
                                      size_t count, kfuse_operand update, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] {
    return sized::slice_update(from(x), sized_slices_from(ranges, count), from(update));
  });
}

kfuse_status kfuse_sized_full(const kfuse_engine* engine, const kfuse_size* shape, size_t ndim,
                              kfuse_operand value, kfuse_dtype dtype, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] {
    return sized::full(from(engine), sizes_from(shape, ndim), scalar_from(value),
                       dtype_from(dtype));
  });
}

kfuse_status kfuse_sized_arange(const kfuse_engine* engine, kfuse_size start, kfuse_size stop,
                                kfuse_size step, kfuse_dtype dtype, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] {
    return sized::arange(from(engine), from(start), from(stop), from(step), dtype_from(dtype));
  });
}

kfuse_status kfuse_sized_scalar(const kfuse_engine* engine, kfuse_size value, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] { return sized::scalar(from(engine), from(value)); });
}

kfuse_status kfuse_program_create(const kfuse_engine* engine, kfuse_tensor* const* examples,
                                  size_t example_count, const kfuse_size* sizes, size_t size_count,
                                  size_t result_count, kfuse_program_function function, void* user,
                                  kfuse_program** program) {
  return produce(__func__, program, [&] {
    given(function, "the function");
    if (result_count > most_results) {
      ir::fail(ErrorCode::invalid_argument, "result_count is {}, and the most is {}", result_count,
               most_results);
    }
    const auto call = [&](const Program::Tensors& inputs, const Program::Sizes& numbers) {
      return call_function(function, user, inputs, numbers, result_count);
    };
    return new kfuse_program{
        {from(engine), tensors_from(examples, example_count), sizes_from(sizes, size_count), call},
        result_count};
  });
}

void kfuse_program_free(kfuse_program* program) { delete program; }

kfuse_status kfuse_program_run(const kfuse_program* program, kfuse_tensor* const* inputs,
                               size_t input_count, const kfuse_size* sizes, size_t size_count,
                               kfuse_tensor** results, size_t result_count) {
  return call_program(__func__, &Program::run, program, inputs, input_count, sizes, size_count,
                      results, result_count);
}

kfuse_status kfuse_program_record(const kfuse_program* program, kfuse_tensor* const* inputs,
                                  size_t input_count, const kfuse_size* sizes, size_t size_count,
                                  kfuse_tensor** results, size_t result_count) {
  return call_program(__func__, &Program::record, program, inputs, input_count, sizes, size_count,
                      results, result_count);
}
