#pragma once

// From the C ABI's arguments to the C++ API's, and from exceptions to statuses.

#include "ir/fail.hpp"

#include <kfuse/kfuse.h>
#include <kfuse/program.h>
#include <kfuse/kfuse.hpp>

#include <cxxabi.h>

#include <bit>
#include <cstring>
#include <span>

// NOLINTBEGIN(readability-identifier-naming)
struct kfuse_engine {
  kfuse::Engine value;
};
struct kfuse_context {
  kfuse::Context value;
};
struct kfuse_tensor {
  kfuse::Tensor value;
};
struct kfuse_program {
  kfuse::Program value;
};
// NOLINTEND(readability-identifier-naming)

namespace kfuse::capi {

/// Notes the exception that is being handled, and gives its status.
kfuse_status note_failure(const char* function) noexcept;

kfuse_status guard(const char* function, const auto& body) {
  try {
    body();
    return KFUSE_OK;
  } catch (const abi::__forced_unwind&) {
    throw;  // The thread is being ended from inside a callback, and stopping that aborts.
  } catch (...) {
    return note_failure(function);
  }
}

template <class T>
T& given(T* pointer, std::string_view what) {
  if (pointer == nullptr) ir::fail(ErrorCode::invalid_argument, "{} is null", what);
  return *pointer;
}

/// Stores what `make` gives in `*out`, or null if anything fails.
template <class T>
kfuse_status produce(const char* function, T** out, const auto& make) {
  return guard(function, [&] {
    T*& result = given(out, "the pointer for the result");
    result = nullptr;
    result = make();
  });
}

kfuse_status produce_tensor(const char* function, kfuse_tensor** out, const auto& make) {
  return produce(function, out, [&] { return new kfuse_tensor{make()}; });
}

template <class T>
std::span<T> list(T* items, std::size_t count, std::string_view what) {
  if (count > PTRDIFF_MAX / sizeof(T))  // NOLINT(bugprone-sizeof-expression)
    ir::fail(ErrorCode::invalid_argument, "the length of {} is {}", what, count);
  return count == 0 ? std::span<T>() : std::span(&given(items, what), count);
}

template <class T>
T& result(T* pointer) {
  return given(pointer, "the pointer for the result");
}

/// Gives a handle to each of the `count` tensors that `make` gives, or leaves them all null.
void fill_results(kfuse_tensor** results, std::size_t count,
                  const std::function<std::vector<Tensor>()>& make);

/// Calls a function of the host that is lent handles for `arguments`, and sets `count` results,
/// which this frees. One that it leaves null holds nothing.
std::vector<Tensor> call_with_handles(
    const std::vector<Tensor>& arguments, std::size_t count,
    const std::function<kfuse_status(kfuse_tensor* const* arguments, kfuse_tensor** results)>&
        function);

inline const Engine& from(const kfuse_engine* engine) { return given(engine, "the engine").value; }
inline const Tensor& from(const kfuse_tensor* tensor) { return given(tensor, "a tensor").value; }
inline const Program& from(const kfuse_program* program) {
  return given(program, "the program").value;
}
EngineOptions options_from(const kfuse_engine_options* pointer);
Operand from(const kfuse_operand& operand);
inline Size from(kfuse_size size) { return std::bit_cast<Size>(size); }
Device from(kfuse_device device);
Scalar scalar_from(const kfuse_operand& operand);
DType dtype_from(kfuse_dtype dtype);
template <class Enum>
Enum enum_from(std::int32_t number, Enum last, std::string_view what) {
  if (number < 0 || number > static_cast<std::int32_t>(last))
    ir::fail(ErrorCode::invalid_argument, "{} is no {}", number, what);
  return static_cast<Enum>(number);
}
Dims dims_from(const std::int64_t* values, std::size_t count);
std::vector<Size> sizes_from(const kfuse_size* sizes, std::size_t count);
Shape shape_from(const kfuse_size* sizes, std::size_t count);
std::vector<Tensor> tensors_from(kfuse_tensor* const* tensors, std::size_t count);
kfuse_view view_of(const MemoryView& memory);
char* copy_of(const std::string& text);

void check_struct_size(std::size_t size, std::size_t expected, std::string_view name);

/// A struct that starts with its size, which shows up a binding that has declared it wrongly.
template <class T>
T& sized_struct(T* pointer, std::string_view name) {
  check_struct_size(given(pointer, name).struct_size, sizeof(T), name);
  return *pointer;
}

/// For the `_default` functions, which are given the size apart.
template <class T>
void fill_struct(T* pointer, std::size_t size, const T& value, std::string_view name) {
  check_struct_size(size, sizeof(T), name);
  given(pointer, name) = value;
}

}  // namespace kfuse::capi
