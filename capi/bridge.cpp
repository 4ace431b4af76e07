#include "capi/bridge.hpp"

#include "ir/types.hpp"

#include <cstdio>
#include <cstdlib>
#include <set>

namespace kfuse::capi {
namespace {

// An array, so that noting a failure cannot fail, and works while the thread is ending.
thread_local std::array<char, 2048> last_error{};

static_assert(KFUSE_INVALID_ARGUMENT == static_cast<int>(ErrorCode::invalid_argument) &&
              KFUSE_INTERNAL == static_cast<int>(ErrorCode::internal));
static_assert(KFUSE_COMPLEX128 == static_cast<int>(DType::complex128));

}  // namespace

kfuse_status note_failure(const char* function) noexcept {
  const auto note = [&](kfuse_status status, const char* message) {
    std::snprintf(last_error.data(), last_error.size(), "%s: %s", function, message);
    return status;
  };
  try {
    throw;
  } catch (const Error& error) {
    return note(static_cast<kfuse_status>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return note(KFUSE_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return note(KFUSE_INTERNAL, error.what());
  } catch (...) {
    return note(KFUSE_INTERNAL, "an unknown exception");
  }
}

EngineOptions options_from(const kfuse_engine_options* pointer) {
  if (pointer == nullptr) return {};
  const kfuse_engine_options given = sized_struct(pointer, "the options");
  EngineOptions options{.threads = given.threads, .device = from(given.device)};
  if (given.pool_max_bytes != 0) options.pool_max_bytes = given.pool_max_bytes;
  if (given.parallel_for != nullptr) {
    using Body = std::function<void(int)>;
    options.parallel_for = {
        given.threads, [given](int count, const Body& body) {
          given.parallel_for(
              given.user, count,
              [](const void* work, int32_t i) { (*static_cast<const Body*>(work))(i); }, &body);
        }};
  }
  const auto bound = [&](auto& function, auto* callback) {
    if (callback != nullptr) function = std::bind_front(callback, given.user);
  };
  bound(options.allocator.allocate, given.allocate);
  bound(options.allocator.deallocate, given.deallocate);
  bound(options.cuda.allocator.allocate, given.cuda_allocate);
  bound(options.cuda.allocator.deallocate, given.cuda_deallocate);
  return options;
}

Scalar scalar_from(const kfuse_operand& operand) {
  switch (operand.kind) {
    case KFUSE_OPERAND_REAL: return operand.real;
    case KFUSE_OPERAND_INTEGER: return operand.integer;
    case KFUSE_OPERAND_BOOL: return operand.integer != 0;
    default:
      ir::fail(ErrorCode::invalid_argument, "an operand of kind {} cannot stand here",
               operand.kind);
  }
}

Operand from(const kfuse_operand& operand) {
  return operand.kind == KFUSE_OPERAND_TENSOR ? Operand(from(operand.tensor))
                                              : scalar_from(operand);
}

Device from(kfuse_device device) {
  return {enum_from(device.kind, Device::Kind::cuda, "kind of device"), device.index};
}

DType dtype_from(kfuse_dtype dtype) {
  if (!ir::is_dtype(dtype)) ir::fail(ErrorCode::invalid_dtype, "{} is no dtype", dtype);
  return static_cast<DType>(dtype);
}

Dims dims_from(const std::int64_t* values, std::size_t count) {
  if (count > max_rank)
    ir::fail(ErrorCode::invalid_shape, "{} axes were given, and the most is 8", count);
  return list(values, count, "a list of extents or axes");
}

std::vector<Tensor> tensors_from(kfuse_tensor* const* tensors, std::size_t count) {
  std::vector<Tensor> all;
  for (const kfuse_tensor* tensor : list(tensors, count, "the list of tensors"))
    all.push_back(from(tensor));
  return all;
}

std::vector<Size> sizes_from(const kfuse_size* sizes, std::size_t count) {
  std::vector<Size> all;
  for (const kfuse_size size : list(sizes, count, "a list of sizes")) all.push_back(from(size));
  return all;
}

Shape shape_from(const kfuse_size* sizes, std::size_t count) { return sizes_from(sizes, count); }

std::vector<Tensor> call_with_handles(
    const std::vector<Tensor>& arguments, std::size_t count,
    const std::function<kfuse_status(kfuse_tensor* const*, kfuse_tensor**)>& function) {
  std::vector<kfuse_tensor> lent(arguments.size());
  std::vector<kfuse_tensor*> handles(arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) handles[i] = &(lent[i] = {arguments[i]});
  std::vector<kfuse_tensor*> results(count);
  const std::string earlier = kfuse_last_error();
  const kfuse_status status = function(handles.data(), results.data());

  std::set<kfuse_tensor*> distinct(results.begin(), results.end());
  for (kfuse_tensor* handle : handles) distinct.erase(handle);
  const std::vector<std::unique_ptr<kfuse_tensor>> owned(distinct.begin(), distinct.end());
  if (status != KFUSE_OK) {
    const bool is_ours = status > KFUSE_OK && status < KFUSE_INTERNAL;
    ir::fail(is_ours ? static_cast<ErrorCode>(status) : ErrorCode::callback_failed,
             "the function gave status {}. This thread's last error{} was: {}", status,
             earlier == kfuse_last_error() ? ", which may be older than the call," : "",
             kfuse_last_error());
  }
  std::vector<Tensor> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    if (results[i] != nullptr) values[i] = results[i]->value;
  }
  return values;
}

void fill_results(kfuse_tensor** results, std::size_t count,
                  const std::function<std::vector<Tensor>()>& make) {
  const std::span<kfuse_tensor*> handles = list(results, count, "the list of results");
  std::ranges::fill(handles, nullptr);
  std::vector<std::unique_ptr<kfuse_tensor>> made(count);
  for (std::unique_ptr<kfuse_tensor>& handle : made) handle = std::make_unique<kfuse_tensor>();
  std::vector<Tensor> values = make();
  for (std::size_t i = 0; i < count; ++i) {
    made[i]->value = std::move(values[i]);
    handles[i] = made[i].release();
  }
}

kfuse_view view_of(const MemoryView& memory) {
  kfuse_view view{memory.data,
                  static_cast<kfuse_dtype>(memory.dtype),
                  {static_cast<std::int32_t>(memory.device.kind), memory.device.index},
                  static_cast<std::int32_t>(memory.shape.size())};
  std::ranges::copy(memory.shape, view.shape);
  std::ranges::copy(memory.strides, view.strides);
  return view;
}

char* copy_of(const std::string& text) {
  char* copy = strdup(text.c_str());
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

void check_struct_size(std::size_t size, std::size_t expected, std::string_view name) {
  if (size == expected) return;
  ir::fail(ErrorCode::invalid_argument,
           "{}'s struct_size is {}. Set it to the struct's sizeof, which is {}.", name, size,
           expected);
}

}  // namespace kfuse::capi

const char* kfuse_last_error() { return kfuse::capi::last_error.data(); }
const char* kfuse_version() { return KFUSE_VERSION; }
void kfuse_string_free(char* text) { std::free(text); }

kfuse_operand kfuse_operand_tensor(const kfuse_tensor* tensor) {
  return {.kind = KFUSE_OPERAND_TENSOR, .tensor = tensor};
}
kfuse_operand kfuse_operand_real(double value) {
  return {.kind = KFUSE_OPERAND_REAL, .real = value};
}
kfuse_operand kfuse_operand_integer(int64_t value) {
  return {.kind = KFUSE_OPERAND_INTEGER, .integer = value};
}
kfuse_operand kfuse_operand_bool(bool value) {
  return {.kind = KFUSE_OPERAND_BOOL, .integer = value ? 1 : 0};
}
kfuse_operand kfuse_operand_none() { return {}; }
