#include "array.hpp"

#include <cblas.h>
#include <omp.h>

#include <stdexcept>

namespace gpt2 {
namespace {

std::chrono::nanoseconds time_in_matmul{};

void openmp_for(int count, const std::function<void(int)>& body) {
#pragma omp parallel for schedule(static, 1)
  for (int i = 0; i < count; ++i) body(i);
}

/// The last two axes of a view, as BLAS takes them.
struct Matrix {
  explicit Matrix(const kfuse::MemoryView& view) : data(view.as<float>()) {
    const std::size_t first = view.shape.size() - 2;
    rows = static_cast<int>(view.shape[first]);
    columns = static_cast<int>(view.shape[first + 1]);
    batch_stride = first > 0 ? view.strides[0] : 0;
    transposed = columns > 1 && view.strides[first + 1] != 1;
    if (transposed && rows > 1 && view.strides[first] != 1)
      throw std::runtime_error("neither axis of a matrix is contiguous");
    const bool one_line = (transposed ? columns : rows) == 1;
    pitch = one_line ? (transposed ? rows : columns)
                     : static_cast<int>(view.strides[transposed ? first + 1 : first]);
  }

  [[nodiscard]] float* at(std::int64_t batch) const { return data + batch * batch_stride; }
  [[nodiscard]] CBLAS_TRANSPOSE order() const { return transposed ? CblasTrans : CblasNoTrans; }

  float* data;
  int rows;
  int columns;
  int pitch;
  bool transposed;
  std::int64_t batch_stride;
};

void blas_matmul(const kfuse::ExternalCall& call) {
  const auto start = std::chrono::steady_clock::now();
  const Matrix a(call.inputs[0]);
  const Matrix b(call.inputs[1]);
  const Matrix c(call.outputs[0]);
  const std::int64_t batches = call.outputs[0].shape.size() == 3 ? call.outputs[0].shape[0] : 1;
  for (std::int64_t i = 0; i < batches; ++i) {
    if (a.rows == 1) {
      // For one token, sgemm would spend its time repacking the weights.
      cblas_sgemv(b.transposed ? CblasColMajor : CblasRowMajor, CblasTrans, b.rows, b.columns, 1,
                  b.at(i), b.pitch, a.at(i), a.transposed ? a.pitch : 1, 0, c.at(i), 1);
    } else {
      cblas_sgemm(CblasRowMajor, a.order(), b.order(), a.rows, b.columns, a.columns, 1, a.at(i),
                  a.pitch, b.at(i), b.pitch, 0, c.at(i), c.pitch);
    }
  }
  time_in_matmul += std::chrono::steady_clock::now() - start;
}

}  // namespace

kfuse::Engine& engine() {
  static kfuse::Engine shared({}, {.parallel_for = {omp_get_max_threads(), openmp_for}});
  return shared;
}

std::chrono::nanoseconds matmul_time() { return time_in_matmul; }

Array Array::zeros(const Shape& shape) {
  kfuse::Tensor tensor = engine().full(shape, 0.0);
  engine().eval({tensor});
  return Array(std::move(tensor));
}

Array Array::narrow(std::size_t axis, std::int64_t start, std::int64_t length) const {
  std::vector<kfuse::Slice> slices(axis + 1);
  slices[axis] = {start, start + length};
  return Array(slice(tensor_, slices));
}

Array matmul(Array a, Array b) {
  Shape shape = a.tensor_.shape();
  const Shape right = b.tensor_.shape();
  const std::size_t rank = shape.size();
  if (rank < 2 || rank > 3 || right.size() != rank || right[rank - 2] != shape.back() ||
      (rank == 3 && right[0] != shape[0])) {
    throw std::invalid_argument("matmul: shapes " + to_string(shape) + " and " + to_string(right) +
                                " do not fit");
  }
  shape[rank - 1] = right.back();
  std::vector<kfuse::ExternalInput> inputs;
  inputs.push_back({a.take_out(), kfuse::Layout::strided});
  inputs.push_back({b.take_out(), kfuse::Layout::strided});
  return Array(std::move(engine().call({"matmul", blas_matmul}, std::move(inputs), {{shape}})[0]));
}

void copy_all(std::vector<std::pair<Array, Array>> destinations_and_sources) {
  std::vector<kfuse::Assignment> assignments;
  assignments.reserve(destinations_and_sources.size());
  for (auto& [destination, source] : destinations_and_sources)
    assignments.emplace_back(destination.take_out(), source.take_out());
  engine().eval_into(assignments);
}

}  // namespace gpt2
