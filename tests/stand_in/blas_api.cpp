// As much of cuBLASLt as kfuse calls, with the rules that its header and manual state. The header
// is not needed to build it: tests/jit/cuda/blas_test.cpp checks the numbers where there is one.

#include "tests/stand_in/elements.hpp"
#include "tests/stand_in/machine.hpp"

#include <bit>
#include <cstring>
#include <map>

using namespace kfuse::stand_in;

namespace {

constexpr int invalid_value = 7;
constexpr int unsupported = 15;
constexpr std::size_t needed_workspace = 1000;

struct Descriptor {
  std::map<int, std::size_t> sizes;  ///< Of the attributes that it can have.
  std::map<int, std::int64_t> values;
  int type = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t leading = 0;

  [[nodiscard]] std::int64_t at(int attribute) const { return values.at(attribute); }
  [[nodiscard]] std::int64_t unit() const { return type == real64 ? 8 : type == real32 ? 4 : 2; }
};

struct Heuristic {
  std::array<std::int64_t, 8> algorithm;  // Here the alignments of A, B, C, D and the bias.
  std::size_t workspace;
  std::array<int, 6> state_and_more;
};

int blas_call(const char* function, const std::function<void(Machine&)>& body) {
  return call(function, body) == CUDA_SUCCESS ? 0 : invalid_value;
}

void demand(bool holds, const char* complaint) {
  require(holds, CUDA_ERROR_INVALID_VALUE, complaint);
}

int set_attribute(Descriptor* descriptor, int attribute, const void* value, std::size_t size) {
  return blas_call("cublasLtSetAttribute", [&](Machine&) {
    demand(descriptor->sizes.contains(attribute) && descriptor->sizes[attribute] == size,
           "an attribute is unknown, or has another size");
    std::memcpy(&(descriptor->values[attribute] = 0), value, size);
  });
}

/// Column-major. A copy, since the descriptors may be gone when the work runs.
struct Operand {
  Descriptor layout;
  std::byte* data;
  bool is_transposed;

  [[nodiscard]] std::int64_t height() const { return is_transposed ? layout.columns : layout.rows; }
  [[nodiscard]] std::int64_t width() const { return is_transposed ? layout.rows : layout.columns; }
  [[nodiscard]] std::byte* at(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    if (is_transposed) std::swap(row, column);
    return data + (batch * layout.at(6) + column * layout.leading + row) * layout.unit();
  }
  void check(Machine& machine, int device) const {
    const std::byte* last = at(layout.at(5) - 1, height() - 1, width() - 1);
    machine.memory.check(data, static_cast<std::size_t>(last - data + layout.unit()), device);
  }
};

void multiply(const std::array<Operand, 3>& operands, const std::byte* bias) {
  const auto& [a, b, d] = operands;
  for (std::int64_t batch = 0; batch < d.layout.at(5); ++batch) {
    for (std::int64_t i = 0; i < d.height() * d.width(); ++i) {
      const auto [column, row] = std::div(i, d.height());
      double sum = 0;
      for (std::int64_t k = 0; k < a.width(); ++k)
        sum += read_as(a.layout.type, a.at(batch, row, k)) *
               read_as(b.layout.type, b.at(batch, k, column));
      if (bias != nullptr) sum += read_as(d.layout.type, bias + row * d.layout.unit());
      write_as(d.layout.type, d.at(batch, row, column), sum);
    }
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

std::size_t cublasLtGetCudartVersion() { return 12040; }
const char* cublasLtGetStatusString(int /*status*/) {
  return Machine::get().last_complaint.c_str();
}

int cublasLtCreate(CUcontext* handle) {
  return blas_call(__func__, [&](Machine& machine) { ++(*handle = machine.current())->others; });
}

int cublasLtDestroy(CUcontext handle) {
  return blas_call(__func__, [&](Machine& machine) {
    demand(machine.captures.empty(), "it waits for the device, during a capture");
    --handle->others;
  });
}

int cublasLtMatmulDescCreate(Descriptor** made, int compute_type, int scale_type) {
  *made = new Descriptor{
      {{3, 4}, {4, 4}, {7, 4}, {8, 8}}, {{3, 0}, {4, 0}, {7, 1}, {8, 0}}, scale_type};
  return compute_type == (scale_type == real64 ? 70 : 68) ? 0 : invalid_value;
}

int cublasLtMatrixLayoutCreate(Descriptor** made, int type, std::int64_t rows, std::int64_t columns,
                               std::int64_t leading) {
  *made = new Descriptor{{{5, 4}, {6, 8}}, {{5, 1}, {6, 0}}, type, rows, columns, leading};
  return leading >= rows ? 0 : invalid_value;
}

int cublasLtMatmulPreferenceCreate(Descriptor** made) {
  *made = new Descriptor{{{1, 8}, {3, 4}, {5, 4}, {6, 4}, {7, 4}, {8, 4}},
                         {{1, 0}, {3, 7}, {5, 256}, {6, 256}, {7, 256}, {8, 256}}};
  return 0;
}

#define KFUSE_DESCRIPTOR(kind)                                                                    \
  int kind##Destroy(Descriptor* descriptor) {                                                     \
    delete descriptor;                                                                            \
    return 0;                                                                                     \
  }                                                                                               \
  int kind##SetAttribute(Descriptor* descriptor, int name, const void* value, std::size_t size) { \
    return set_attribute(descriptor, name, value, size);                                          \
  }
KFUSE_DESCRIPTOR(cublasLtMatmulDesc)
KFUSE_DESCRIPTOR(cublasLtMatrixLayout)
KFUSE_DESCRIPTOR(cublasLtMatmulPreference)

int cublasLtMatmulAlgoGetHeuristic(CUcontext handle, const Descriptor* operation,
                                   const Descriptor* a, const Descriptor* b,
                                   const Descriptor* /*c*/, const Descriptor* d,
                                   const Descriptor* wishes, int /*wanted*/, Heuristic* result,
                                   int* count) {
  // Its bfloat16 needs sm_80.
  const bool is_old = handle->device == 1 && Machine::get().second_card == SecondCard::sm_75;
  if (a->type != b->type || (d->type != a->type && (d->type != real32 || a->type == real64)) ||
      (a->type == real64) != (operation->type == real64) || (a->type == brain && is_old))
    return unsupported;
  const std::int64_t bias = operation->at(8) | 256;
  *result = {{wishes->at(5), wishes->at(6), wishes->at(7), wishes->at(8), bias & -bias},
             wishes->at(1) > 0 && d->at(5) == 1 ? needed_workspace : 0};
  *count = 1;
  return 0;
}

int cublasLtMatmul(CUcontext handle, const Descriptor* operation, const std::byte* alpha,
                   std::byte* a, const Descriptor* of_a, std::byte* b, const Descriptor* of_b,
                   const std::byte* beta, const std::byte* c, const Descriptor* of_c, std::byte* d,
                   const Descriptor* of_d, const std::int64_t* alignments, std::byte* workspace,
                   std::size_t workspace_bytes, CUstream stream) {
  return blas_call(__func__, [&](Machine& machine) {
    const std::array<Operand, 3> operands = {
        {{*of_a, a, operation->at(3) == 1}, {*of_b, b, operation->at(4) == 1}, {*of_d, d, false}}};
    const auto* bias =
        std::bit_cast<const std::byte*>(operation->at(7) == 4 ? operation->at(8) : 0);
    demand(handle == machine.current(), "the handle is of another context");
    demand(read_as(operation->type, alpha) == 1 && read_as(operation->type, beta) == 0 && c == d &&
               of_c == of_d,
           "it is not a plain product");
    demand(operands[0].height() == of_d->rows && operands[1].width() == of_d->columns &&
               operands[0].width() == operands[1].height() && of_a->at(5) == of_d->at(5) &&
               of_b->at(5) == of_d->at(5),
           "the shapes do not fit");
    for (const void* address : std::array<const void*, 5>{a, b, c, d, bias})
      demand(std::bit_cast<std::int64_t>(address) % *alignments++ == 0,
             "it is less aligned than was said");
    demand(std::bit_cast<std::int64_t>(workspace) % 256 == 0 &&
               (of_d->at(5) > 1 || workspace_bytes >= needed_workspace),
           "the workspace is misaligned or too small");
    ++machine.counts.products;
    machine.enqueue(machine.stream(stream), {[=, &machine, device = handle->device] {
                      for (const Operand& operand : operands) operand.check(machine, device);
                      if (machine.only_counts(device)) return;
                      const Descriptor& result = operands[2].layout;
                      if (bias != nullptr)
                        machine.memory.check(
                            bias, static_cast<std::size_t>(result.rows * result.unit()), device);
                      if (workspace_bytes > 0) {
                        machine.memory.check(workspace, workspace_bytes, device);
                        std::memset(workspace, 0xcd, workspace_bytes);
                      }
                      multiply(operands, bias);
                    }});
  });
}
}
// NOLINTEND(readability-identifier-naming)
