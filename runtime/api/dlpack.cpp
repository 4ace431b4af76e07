#include "ir/infer.hpp"
#include "runtime/lazy/handles.hpp"

#include <kfuse/detail/python.hpp>
#include <kfuse/dlpack.hpp>

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

namespace kfuse {
namespace {

using runtime::Handles;

// DLPack 1's layouts. Distributions still ship a header from before it, so they are set out here.
struct Type {
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes = 1;

  bool operator==(const Type&) const = default;
};

struct Array {
  void* data;
  std::int32_t device_type;
  std::int32_t device_index;
  std::int32_t rank;
  Type type;
  const std::int64_t* shape;
  const std::int64_t* strides;  // Null for row-major.
  std::uint64_t byte_offset;
};

struct Legacy {
  Array array;
  void* owner;
  void (*deleter)(Legacy*);
};

struct Versioned {
  std::uint32_t major;
  std::uint32_t minor;
  void* owner;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Array array;
};

struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  std::array<void*, 4> unused;
  int (*describe)(void* object, Array* array);
};

constexpr std::uint64_t read_only_flag = 1;
constexpr std::uint64_t is_copied_flag = 2;
constexpr std::int32_t cpu_device = 1;
constexpr std::int32_t cuda_device = 2;
constexpr std::int32_t cuda_pinned = 3;
constexpr std::int32_t cuda_managed = 13;
// In the order of DType.
// clang-format off
constexpr std::array<Type, 15> types = {{{6, 8}, {1, 8}, {0, 32}, {0, 64}, {2, 16}, {4, 16}, {2, 32},
                                         {2, 64}, {0, 8}, {0, 16}, {1, 16}, {1, 32}, {1, 64}, {5, 64},
                                         {5, 128}}};
// clang-format on

DType dtype_from(Type type) {
  const auto* found = std::ranges::find(types, type);
  if (found != types.end()) return static_cast<DType>(found - types.begin());
  constexpr std::array kinds = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  ir::fail(
      ErrorCode::invalid_dtype, "from_dlpack: {}{} is not supported. The dtypes are {}.",
      type.code < kinds.size() ? fmt::format("{}{}", kinds[type.code], type.bits)
                               : fmt::format("the {}-bit type with code {}", type.bits, type.code),
      type.lanes == 1 ? "" : fmt::format("x{}", type.lanes), fmt::join(detail::dtype_names, ", "));
}

Device device_from(const Array& array) {
  if (array.device_type == cpu_device || array.device_type == cuda_pinned) return Device::cpu();
  if (array.device_type == cuda_device || array.device_type == cuda_managed)
    return Device::cuda(array.device_index);
  ir::fail(ErrorCode::device_unavailable,
           "from_dlpack: the memory is on a device of DLPack type {}, and not on the CPU or CUDA",
           array.device_type);
}

MemoryView view_of(const Array& array) {
  if (array.rank < 0 || (array.rank > 0 && array.shape == nullptr))
    ir::fail(ErrorCode::invalid_argument, "from_dlpack: the rank is {}, with no shape to match",
             array.rank);
  const auto rank = static_cast<std::size_t>(array.rank);
  const Shape shape = std::span(array.shape, rank);
  const Strides strides = std::span(array.strides, array.strides != nullptr ? rank : 0);
  const DType dtype = dtype_from(array.type);
  std::byte* data =
      array.data == nullptr ? nullptr : static_cast<std::byte*>(array.data) + array.byte_offset;
  return {data, dtype, shape, strides, device_from(array)};
}

template <class Managed>
Tensor take_in(const Engine& engine, Managed* managed, bool read_only) {
  const auto [data, dtype, shape, strides, device] = view_of(managed->array);
  const auto release = [managed] {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  const Context::Scope scope(engine.context(device));
  if (read_only)
    return engine.borrow(static_cast<const void*>(data), dtype, shape, strides, release);
  return engine.borrow(data, dtype, shape, strides, release);
}

void require(const void* managed) {
  if (managed == nullptr) ir::fail(ErrorCode::invalid_argument, "from_dlpack: the pointer is null");
}

Versioned* checked(DLManagedTensorVersioned* managed) {
  require(managed);
  auto* versioned = reinterpret_cast<Versioned*>(managed);
  if (versioned->major != 1) {
    ir::fail(ErrorCode::invalid_argument,
             "from_dlpack: the version is {}.{}, and kfuse reads version 1", versioned->major,
             versioned->minor);
  }
  return versioned;
}

Legacy* checked(DLManagedTensor* managed) {
  require(managed);
  return reinterpret_cast<Legacy*>(managed);
}

/// It holds the memory and not the tensor, which would move away if the memory were overwritten.
template <class Managed>
struct Export {
  explicit Export(const Tensor& tensor)
      : engine(tensor.engine()),
        backend(Handles::node("to_dlpack", tensor).context->backend),
        view(tensor.memory()),
        buffer(Handles::node("to_dlpack", tensor).current()->storage.buffer) {
    const Device device = tensor.device();
    if (buffer) ++buffer->exports;
    managed.owner = this;
    managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->owner); };
    managed.array = {view.data,
                     device == Device::cpu() ? cpu_device : cuda_device,
                     device.index,
                     static_cast<std::int32_t>(view.shape.size()),
                     types[static_cast<std::size_t>(view.dtype)],
                     view.shape.begin(),
                     view.strides.begin(),
                     0};
  }

  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export() {
    if (!buffer) return;
    --buffer->exports;
    backend.take_back(std::move(buffer));
  }

  [[nodiscard]] bool is_read_only() const { return buffer && buffer->read_only; }

  Engine engine;
  jit::Backend& backend;
  MemoryView view;
  std::shared_ptr<jit::Buffer> buffer;
  Managed managed{};
};

}  // namespace

Tensor from_dlpack(const Engine& engine, DLManagedTensorVersioned* managed) {
  Versioned* versioned = checked(managed);
  return take_in(engine, versioned, (versioned->flags & read_only_flag) != 0);
}

Tensor from_dlpack(const Engine& engine, DLManagedTensor* managed) {
  return take_in(engine, checked(managed), false);
}

Tensor detail::from_read_only_dlpack(const Engine& engine, DLManagedTensorVersioned* managed) {
  return take_in(engine, checked(managed), true);
}

Tensor detail::from_read_only_dlpack(const Engine& engine, DLManagedTensor* managed) {
  return take_in(engine, checked(managed), true);
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  auto* shared = new Export<Versioned>(tensor);
  shared->managed.major = 1;
  shared->managed.flags = shared->is_read_only() ? read_only_flag : 0;
  return reinterpret_cast<DLManagedTensorVersioned*>(&shared->managed);
}

std::optional<MemoryView> detail::look_at(const void* exchange_api, void* array) {
  const auto& api = *static_cast<const ExchangeApi*>(exchange_api);
  Array found{};
  if (api.major != 1 || api.describe == nullptr || api.describe(array, &found) != 0)
    return std::nullopt;
  return view_of(found);
}

void detail::mark_as_copied(DLManagedTensorVersioned* managed) {
  reinterpret_cast<Versioned*>(managed)->flags |= is_copied_flag;
}

DLManagedTensor* to_legacy_dlpack(const Tensor& tensor) {
  auto shared = std::make_unique<Export<Legacy>>(tensor);
  if (shared->is_read_only()) {
    ir::fail(
        ErrorCode::invalid_argument,
        "to_dlpack: the memory is read-only, which DLPack before 1.0 cannot say. Export a copy.");
  }
  return reinterpret_cast<DLManagedTensor*>(&shared.release()->managed);
}

}  // namespace kfuse
