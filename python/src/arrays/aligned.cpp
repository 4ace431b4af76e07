#include "python/src/arrays/aligned.hpp"

#include <cstring>

namespace kfuse::python::arrays {
namespace {

constexpr std::size_t line_bytes = 64;

/// It lies just before the aligned address.
struct Block {
  void* start;
  std::size_t bytes;
};
constexpr std::size_t slack = line_bytes + sizeof(Block);

/// NumPy's own does the work, since it asks for huge pages, and for zeros that take no memory.
const PyDataMemAllocator& usual(void* context) {
  return *static_cast<PyDataMemAllocator*>(context);
}

Block& block_before(void* memory) { return static_cast<Block*>(memory)[-1]; }

void* aligned_in(void* start, std::size_t bytes) {
  if (start == nullptr) return nullptr;
  void* memory = static_cast<char*>(start) + slack - (number_of(start) + slack) % line_bytes;
  block_before(memory) = {start, bytes};
  return memory;
}

void* allocate(void* context, std::size_t bytes) {
  return aligned_in(usual(context).malloc(usual(context).ctx, bytes + slack), bytes);
}

void* allocate_zeros(void* context, std::size_t count, std::size_t each) {
  const std::size_t bytes = count * each;  // NumPy has checked it.
  return aligned_in(usual(context).calloc(usual(context).ctx, bytes + slack, 1), bytes);
}

void release(void* context, void* memory, std::size_t /*bytes*/) {
  if (memory == nullptr) return;
  const Block block = block_before(memory);
  usual(context).free(usual(context).ctx, block.start, block.bytes + slack);
}

void* reallocate(void* context, void* memory, std::size_t bytes) {
  if (memory == nullptr) return allocate(context, bytes);
  const Block old = block_before(memory);
  const std::ptrdiff_t offset = static_cast<char*>(memory) - static_cast<char*>(old.start);
  auto* start =
      static_cast<char*>(usual(context).realloc(usual(context).ctx, old.start, bytes + slack));
  if (start == nullptr) return nullptr;
  char* moved = start + slack - (number_of(start) + slack) % line_bytes;
  if (moved != start + offset) std::memmove(moved, start + offset, std::min(bytes, old.bytes));
  return aligned_in(start, bytes);
}

PyObject* aligning_handler() {
  static PyObject* const capsule = [] {
    auto* theirs = static_cast<PyDataMem_Handler*>(
        PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler"));
    static PyDataMem_Handler ours{
        "kfuse_aligned", 1, {&theirs->allocator, allocate, allocate_zeros, reallocate, release}};
    return checked(PyCapsule_New(&ours, "mem_handler", nullptr)).release().ptr();
  }();
  return capsule;
}

}  // namespace

AllocatingAligned::AllocatingAligned() {
  if (!checked(PyDataMem_GetHandler()).is(nb::handle(PyDataMem_DefaultHandler))) return;
  checked(PyDataMem_SetHandler(aligning_handler()));
  is_set_ = true;
}

AllocatingAligned::~AllocatingAligned() {
  if (!is_set_) return;
  const nb::error_scope pending;
  Py_XDECREF(PyDataMem_SetHandler(nullptr));
}

}  // namespace kfuse::python::arrays
