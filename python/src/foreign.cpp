// Runs a Program straight on PyTorch's tensors. Between a model's matmuls the caches are cold, and
// doing this in Python would take as long as the kernels.

#include "python/src/bindings.hpp"

#include <kfuse/detail/python.hpp>

#include <chrono>
#include <map>
#include <numeric>
#include <random>

namespace kfuse::python {
namespace {

/// Finds where PyTorch's tensors lie.
class Reader {
 public:
  /// The capsule of DLPack's exchange API, which takes a tenth of the time. An old PyTorch has
  /// none.
  explicit Reader(const std::optional<nb::capsule>& exchange)
      : exchange_(exchange ? exchange->data("dlpack_exchange_api") : nullptr) {}

  [[nodiscard]] MemoryView look_at(nb::handle x) const {
    if (exchange_ == nullptr) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      return {reinterpret_cast<void*>(nb::cast<std::uintptr_t>(x.attr("data_ptr")())),
              to_dtype(x.attr("dtype")), to_dims(x.attr("shape")), to_dims(x.attr("stride")())};
    }
    if (const auto view = kfuse::detail::look_at(exchange_, x.ptr())) return *view;
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    throw Error(ErrorCode::invalid_argument, "PyTorch has a version of DLPack that kfuse lacks");
  }

  /// Whatever was traced, a gradient can arrive as zeros with no memory, or with its sign in a
  /// flag. Such a tensor is read from a clone, which `copies` keeps until the call is over.
  [[nodiscard]] MemoryView read(nb::handle x, bool is_plain,
                                std::vector<nb::object>& copies) const {
    const MemoryView view = look_at(x);
    if (view.data != nullptr && (is_plain || !nb::cast<bool>(x.attr(is_neg_)()))) return view;
    return look_at(copies.emplace_back(x.attr("clone")()));
  }

 private:
  const void* exchange_;
  nb::object is_neg_ = nb::steal(PyUnicode_InternFromString("is_neg"));
};

/// Where each tensor lies, and some of its elements. They are on the CPU, and none is empty.
nb::bytes fingerprint(const nb::list& tensors, const std::optional<nb::capsule>& exchange) {
  constexpr std::int64_t elements_per_sample = 256;
  constexpr std::int64_t most_samples = 32;
  const Reader reader(exchange);
  std::string bytes;
  std::vector<std::string_view> samples;  // Nothing else reads these, so they are seldom cached.
  for (const nb::handle x : tensors) {
    const MemoryView view = reader.look_at(x);
    bytes.append(reinterpret_cast<const char*>(&view.data), sizeof view.data);
    const std::int64_t count =
        std::reduce(view.shape.begin(), view.shape.end(), std::int64_t{1}, std::multiplies());
    std::minstd_rand
        draw;  // NOLINT(*-random-generator-seed, cert-*): each call has the same places.
    for (std::int64_t i = std::min(count / elements_per_sample + 2, most_samples); i-- > 0;) {
      std::int64_t offset = 0;
      for (std::size_t axis = 0; axis < view.shape.size(); ++axis)
        offset += static_cast<std::int64_t>(draw()) % view.shape[axis] * view.strides[axis];
      const std::size_t size = size_of(view.dtype);
      samples.emplace_back(
          static_cast<const char*>(view.data) + offset * static_cast<std::int64_t>(size), size);
      __builtin_prefetch(samples.back().data());
    }
  }
  for (const std::string_view sample : samples) bytes += sample;
  return nb::bytes(bytes.data(), bytes.size());
}

class ForeignCall {
 public:
  /// There is a dtype for each argument that is a tensor, and none for a size. Those that PyTorch
  /// has checked `are_plain`. Result `i` is written to `allocate(*layout_of(i, shape))`.
  ForeignCall(const Program& program, std::vector<std::optional<DType>> dtypes,
              std::vector<bool> are_plain, const std::optional<nb::capsule>& exchange,
              Function allocate, Function layout_of)
      : program_(program),
        dtypes_(std::move(dtypes)),
        are_plain_(std::move(are_plain)),
        reader_(exchange),
        allocate_(std::move(allocate)),
        layout_of_(std::move(layout_of)) {}

  nb::list run(const HeldContext& context, const nb::tuple& arguments) {
    const auto start = std::chrono::steady_clock::now();
    const Context::Scope scope(*context.value);
    std::vector<MemoryView> inputs;
    inputs.reserve(arguments.size());
    Program::Sizes sizes;
    std::vector<nb::object> copies;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (const std::optional<DType>& dtype = dtypes_.at(i)) {
        inputs.push_back(reader_.read(arguments[i], are_plain_.at(i), copies));
        check(inputs.back(), *dtype);
      } else {
        sizes.push_back(to_size(arguments[i]));
      }
    }
    nb::list results;
    const auto make_place = [&](std::size_t i, const Shape& shape, DType /*dtype*/) {
      const nb::object result = make_result(i, shape);
      i < results.size() ? void(results[i] = result) : results.append(result);
      return reader_.look_at(result);
    };
    kfuse::detail::run_into(program_, inputs, sizes, std::cref(make_place));
    ++calls;
    latest_seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return results;
  }

  /// Throws if a run in the context has met a bad index.
  static void check_indices(const HeldContext& context) {
    const Context::Scope scope(*context.value);
    kfuse::detail::engine_of(*context.value).synchronize();
  }

  std::int64_t calls = 0;
  double latest_seconds = 0;

 private:
  nb::object make_result(std::size_t i, const Shape& shape) {
    // A copy, since another thread may come here during any call of Python.
    auto [known_shape, layout] = layouts_[i];
    if (!layout.is_valid() || known_shape != shape) {
      layout = layout_of_(i, to_tuple(shape));
      layouts_[i] = {shape, layout};
    }
    nb::object result = nb::steal(PyObject_CallObject(allocate_.ptr(), layout.ptr()));
    if (!result.is_valid()) throw nb::python_error();
    return result;
  }

  static void check(const MemoryView& view, DType traced) {
    if (view.dtype == traced) return;
    const nb::str message =
        nb::str(
            "an op gave a tensor of torch.{}, but was traced as giving torch.{}. If it is a custom "
            "op, correct its register_fake function.")
            .format(name_of(view.dtype), name_of(traced));
    throw Error(ErrorCode::invalid_argument, message.c_str());
  }

  Program program_;
  std::vector<std::optional<DType>> dtypes_;
  std::vector<bool> are_plain_;
  Reader reader_;
  Function allocate_;
  Function layout_of_;
  std::map<std::size_t, std::pair<Shape, nb::object>> layouts_;  // Each result's latest.
};

}  // namespace

void bind_foreign(nb::module_& module) {
  module.def("_fingerprint", fingerprint, "tensors"_a, "exchange"_a.none());
  nb::class_<ForeignCall>(module, "_ForeignCall")
      .def(nb::init<const Program&, std::vector<std::optional<DType>>, std::vector<bool>,
                    const std::optional<nb::capsule>&, Function, Function>(),
           "program"_a, "dtypes"_a, "are_plain"_a, "exchange"_a.none(), "allocate"_a, "layout_of"_a)
      .def_ro("calls", &ForeignCall::calls)
      .def_ro("latest_seconds", &ForeignCall::latest_seconds)
      .def_static("check_indices", &ForeignCall::check_indices, Unlocked())
      .def("run", &ForeignCall::run);
}

}  // namespace kfuse::python
