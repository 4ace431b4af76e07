// The C ABI for programs and their sizes.

#include "capi/bridge.hpp"

using namespace kfuse;
using namespace kfuse::capi;

namespace {

constexpr std::size_t most_results = 1 << 20;

kfuse_status produce_size(const char* function, kfuse_size* out, const auto& make) {
  return guard(function, [&] { result(out) = std::bit_cast<kfuse_size>(make()); });
}

std::vector<Slice> sized_slices_from(const kfuse_sized_range* ranges, size_t count) {
  std::vector<Slice> slices;
  for (const kfuse_sized_range& range : list(ranges, count, "the list of ranges"))
    slices.push_back({from(range.start), from(range.stop), from(range.step)});
  return slices;
}

std::vector<Tensor> call_function(kfuse_program_function function, void* user,
                                  const std::vector<Tensor>& inputs, const std::vector<Size>& sizes,
                                  std::size_t result_count) {
  std::vector<kfuse_size> numbers(sizes.size());
  std::ranges::transform(sizes, numbers.begin(),
                         [](Size size) { return std::bit_cast<kfuse_size>(size); });
  std::vector<Tensor> results = call_with_handles(
      inputs, result_count,
      [&](auto* handles, auto* made) { return function(user, handles, numbers.data(), made); });
  if (!std::ranges::all_of(results, &Tensor::defined))
    ir::fail(ErrorCode::callback_failed, "the function left one of its results null");
  return results;
}

using Method = Program::Tensors (Program::*)(Program::Tensors, const Program::Sizes&) const;

kfuse_status call_program(const char* function, Method method, const kfuse_program* program,
                          kfuse_tensor* const* inputs, size_t input_count, const kfuse_size* sizes,
                          size_t size_count, kfuse_tensor** results, size_t result_count) {
  return guard(function, [&] {
    fill_results(results, result_count, [&] {
      const std::size_t count = from(program).interface().results.size();
      if (count != result_count) {
        ir::fail(ErrorCode::invalid_argument, "the program has {} results, and result_count is {}",
                 count, result_count);
      }
      return (program->value.*method)(tensors_from(inputs, input_count),
                                      sizes_from(sizes, size_count));
    });
  });
}

kfuse_status derive(const char* function,
                    Program (*derivative)(const Program&, const std::vector<std::size_t>&),
                    const kfuse_program* program, const size_t* argnums, size_t count,
                    kfuse_program** out) {
  return produce(function, out, [&] {
    const std::span chosen = list(argnums, count, "argnums");
    return new kfuse_program{derivative(from(program), {chosen.begin(), chosen.end()})};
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

kfuse_status kfuse_size_larger_of(kfuse_size a, kfuse_size b, kfuse_size* out) {
  return produce_size(__func__, out, [&] { return larger_of(from(a), from(b)); });
}

kfuse_status kfuse_require_size(kfuse_size size, kfuse_size least, kfuse_size most,
                                const char* name) {
  return guard(__func__, [&] {
    require_size(from(size), from(least), from(most), &given(name, "the name"));
  });
}

kfuse_status kfuse_sized_reshape(const kfuse_tensor* x, const kfuse_size* shape, size_t ndim,
                                 kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] { return reshape(from(x), shape_from(shape, ndim)); });
}

kfuse_status kfuse_sized_broadcast_to(const kfuse_tensor* x, const kfuse_size* shape, size_t ndim,
                                      kfuse_tensor** out) {
  return produce_tensor(__func__, out,
                        [&] { return broadcast_to(from(x), shape_from(shape, ndim)); });
}

kfuse_status kfuse_sized_slice(const kfuse_tensor* x, const kfuse_sized_range* ranges, size_t count,
                               kfuse_tensor** out) {
  return produce_tensor(__func__, out,
                        [&] { return slice(from(x), sized_slices_from(ranges, count)); });
}

kfuse_status kfuse_sized_slice_update(const kfuse_tensor* x, const kfuse_sized_range* ranges,
                                      size_t count, kfuse_operand update, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] {
    return slice_update(from(x), sized_slices_from(ranges, count), from(update));
  });
}

kfuse_status kfuse_sized_full(const kfuse_engine* engine, const kfuse_size* shape, size_t ndim,
                              kfuse_operand value, kfuse_dtype dtype, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] {
    return from(engine).full(shape_from(shape, ndim), scalar_from(value), dtype_from(dtype));
  });
}

kfuse_status kfuse_sized_arange(const kfuse_engine* engine, kfuse_size start, kfuse_size stop,
                                kfuse_size step, kfuse_dtype dtype, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] {
    return from(engine).arange(from(start), from(stop), from(step), dtype_from(dtype));
  });
}

kfuse_status kfuse_sized_scalar(const kfuse_engine* engine, kfuse_size value, kfuse_tensor** out) {
  return produce_tensor(__func__, out, [&] { return from(engine).full({}, from(value)); });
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
        {from(engine), tensors_from(examples, example_count), sizes_from(sizes, size_count), call}};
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

kfuse_status kfuse_program_prepare(const kfuse_program* program, kfuse_tensor* const* inputs,
                                   size_t input_count, const kfuse_size* sizes, size_t size_count) {
  return guard(__func__, [&] {
    from(program).prepare({{tensors_from(inputs, input_count), sizes_from(sizes, size_count)}});
  });
}

kfuse_status kfuse_program_text(const kfuse_program* program, char** text) {
  return produce(__func__, text, [&] { return copy_of(to_string(from(program))); });
}

kfuse_status kfuse_program_parse(const kfuse_engine* engine, const char* text,
                                 kfuse_tensor* const* constants, size_t constant_count,
                                 kfuse_program** program) {
  return produce(__func__, program, [&] {
    return new kfuse_program{Program::parse(from(engine), &given(text, "the text"),
                                            tensors_from(constants, constant_count))};
  });
}

kfuse_status kfuse_program_explain(const kfuse_program* program, char** text) {
  return produce(__func__, text, [&] {
    const Program& shown = from(program);
    return copy_of(shown.engine().explain(shown));
  });
}

kfuse_status kfuse_program_grad(const kfuse_program* program, const size_t* argnums, size_t count,
                                kfuse_program** out) {
  return derive(__func__, grad, program, argnums, count, out);
}

kfuse_status kfuse_program_value_and_grad(const kfuse_program* program, const size_t* argnums,
                                          size_t count, kfuse_program** out) {
  return derive(__func__, value_and_grad, program, argnums, count, out);
}

kfuse_status kfuse_program_vjp(const kfuse_program* program, const size_t* argnums, size_t count,
                               kfuse_program** out) {
  return derive(__func__, vjp, program, argnums, count, out);
}
