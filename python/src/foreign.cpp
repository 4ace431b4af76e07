// Runs a Program straight on PyTorch's tensors. Between a model's matmuls the caches are cold, and
// doing this in Python would take as long as the kernels.

#include "python/src/bindings.hpp"

#include <kfuse/detail/python.hpp>

#include <nanobind/stl/pair.h>

namespace kfuse::python {
namespace {

using Tensors = std::vector<Tensor>;

class ForeignCall {
 public:
  /// A dtype, as kfuse and PyTorch name it.
  using DTypes = std::pair<DType, nb::object>;

  /// There is a dtype for each argument that is a tensor, and none for a size.
  ForeignCall(const Engine& engine, const Program& program,
              std::vector<std::optional<DTypes>> dtypes)
      : engine_(engine), program_(program), dtypes_(std::move(dtypes)) {}

  /// `make_result(i, shape)` gives the foreign tensor that result `i` is written to.
  nb::list operator()(const HeldContext& context, const nb::tuple& arguments,
                      const Function& make_result) const {
    const Context::Scope scope(*context.value);
    Tensors inputs;
    inputs.reserve(arguments.size());
    Program::Sizes sizes;
    std::vector<nb::object> copies;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (const std::optional<DTypes>& dtype = dtypes_.at(i)) {
        check_dtype(arguments[i], dtype->second);
        inputs.push_back(read(arguments[i], dtype->first, copies));
      } else {
        sizes.push_back(to_size(arguments[i]));
      }
    }
    nb::list results;
    const auto make_destination = [&](std::size_t i, const Shape& shape, DType dtype) {
      const nb::object result = make_result(i, to_tuple(shape));
      i < results.size() ? void(results[i] = result) : results.append(result);
      return borrow(result, address_of(result), dtype);
    };
    kfuse::detail::run_into(program_, std::move(inputs), sizes, std::cref(make_destination));
    return results;
  }

 private:
  void check_dtype(nb::handle x, nb::handle traced) const {
    const nb::object found = x.attr(dtype_);
    if (found.is(traced)) return;
    const nb::str message =
        nb::str(
            "an op gave a tensor of {}, but was traced as giving {}. If it is a custom op, "
            "correct its register_fake function.")
            .format(found, traced);
    throw Error(ErrorCode::invalid_argument, message.c_str());
  }

  [[nodiscard]] std::uintptr_t address_of(nb::handle x) const {
    return nb::cast<std::uintptr_t>(x.attr(data_ptr_)());
  }

  /// Whatever was traced, a gradient can arrive as zeros with no memory, or with its sign in a
  /// flag. Such a tensor is read from a clone, which `copies` keeps until the call is over.
  Tensor read(nb::handle x, DType dtype, std::vector<nb::object>& copies) const {
    const std::uintptr_t address = address_of(x);
    if (address != 0 && !nb::cast<bool>(x.attr(is_neg_)())) return borrow(x, address, dtype);
    const nb::object& plain = copies.emplace_back(x.attr("clone")());
    return borrow(plain, address_of(plain), dtype);
  }

  /// For one call. PyTorch's allocator is in order with the stream, so nothing need hold `x`.
  [[nodiscard]] Tensor borrow(nb::handle x, std::uintptr_t address, DType dtype) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return engine_.borrow(reinterpret_cast<void*>(address), dtype, to_dims(x.attr(shape_)),
                          to_dims(x.attr(stride_)()));
  }

  Engine engine_;
  Program program_;
  std::vector<std::optional<DTypes>> dtypes_;
  nb::object dtype_ = nb::steal(PyUnicode_InternFromString("dtype"));
  nb::object data_ptr_ = nb::steal(PyUnicode_InternFromString("data_ptr"));
  nb::object is_neg_ = nb::steal(PyUnicode_InternFromString("is_neg"));
  nb::object shape_ = nb::steal(PyUnicode_InternFromString("shape"));
  nb::object stride_ = nb::steal(PyUnicode_InternFromString("stride"));
};

}  // namespace

void bind_foreign(nb::module_& module) {
  nb::class_<ForeignCall>(module, "_ForeignCall")
      .def(nb::init<const Engine&, const Program&,
                    std::vector<std::optional<ForeignCall::DTypes>>>())
      .def("__call__", &ForeignCall::operator());
}

}  // namespace kfuse::python
