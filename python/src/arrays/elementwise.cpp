#include "python/src/arrays/elementwise.hpp"

#include "python/src/arrays/capture.hpp"
#include "python/src/arrays/loops.hpp"
#include "python/src/arrays/recording.hpp"

#include <kfuse/detail/python.hpp>

namespace kfuse::python::arrays {

namespace {

struct Given {
  Array* array = nullptr;  ///< It may be a selection.
  nb::handle number;
  int kind = no_type;
  nb::object made;  ///< Whichever of those was made for the call.
  Element element{};
};

void classify(nb::handle object, Given& given) {
  given.array = operand_in(object);
  if (given.array != nullptr) {
    given.kind = given.array->geometry.type;
    return;
  }
  given.number = object;
  PyObject* x = object.ptr();
  if (is_numpys(x) && can_adopt(as_numpy(x))) {
    PyArrayObject* theirs = as_numpy(x);
    given.made = PyArray_NDIM(theirs) > 0 || Captures::current() != 0
                     ? adopt(theirs)
                     : checked(PyArray_ToScalar(PyArray_DATA(theirs), theirs));
    return classify(given.made, given);
  }
  given.kind = PyFloat_CheckExact(x)     ? weak_float
               : PyLong_CheckExact(x)    ? weak_int
               : PyComplex_CheckExact(x) ? weak_complex
               : PyBool_Check(x)         ? Type{NPY_BOOL}
                                         : type_of_scalar(x);
}

/// One call, with its operands sorted out.
class Call {
 public:
  Call(Ufunc& function, std::span<Given> given, Array* out, const Ufunc::Loop& loop)
      : function_(function), given_(given), out_(out), loop_(loop) {}

  nb::object run() {
    if (std::ranges::any_of(given_, is_selection) || (out_ != nullptr && out_->selection)) {
      if (nb::object result = record_selected(); result.is_valid()) return result;
      for (const Given& x : given_) x.array != nullptr ? void(array_in(x.array->object())) : void();
      if (out_ != nullptr) array_in(out_->object());
    }
    if (!find_shape()) return {};
    // At some infinities, NumPy's differ from what the standard asks.
    if ((function_.is(&kfuse::expm1) || function_.is(&kfuse::tanh)) &&
        PyTypeNum_ISCOMPLEX(loop_.operands) && given_[0].array != nullptr &&
        !must_run_in_numpy(is_remote()))
      return record();
    const bool is_small = count_of(shape_) < shared->least_recorded;
    if (is_small && is_ready()) return run_at_once();
    if (is_worth_recording()) return record();
    if (!is_small || is_remote()) return {};
    for_each_array([](const Array& x) { x.storage().compute(); });
    if (out_ != nullptr && Captures::current() == 0) out_->storage().settle();
    return is_ready() ? run_at_once() : nb::object();
  }

 private:
  static bool is_selection(const Given& x) { return x.array != nullptr && x.array->selection; }

  void for_each_array(const auto& visit) const {
    for (const Given& x : given_) {
      if (x.array != nullptr) visit(*x.array);
    }
  }
  [[nodiscard]] bool any_array(const auto& test) const {
    return std::ranges::any_of(
        given_, [&](const Given& x) { return x.array != nullptr && test(*x.array); });
  }
  [[nodiscard]] bool is_remote() const {
    return any_array([](const Array& x) { return x.storage().is_remote(); }) ||
           (out_ != nullptr && out_->storage().is_remote());
  }
  [[nodiscard]] bool is_ready() const {
    return !any_array([](const Array& x) { return !x.storage().is_readable(); }) &&
           (out_ == nullptr || out_->storage().is_writable());
  }

  bool find_shape() {
    if (out_ != nullptr) shape_ = out_->geometry.shape;
    bool fits = true;
    for_each_array([&](const Array& x) {
      if (shape_.empty()) shape_ = x.geometry.shape;
      fits = fits && (shape_ == x.geometry.shape || broadcast_into(shape_, x.geometry.shape));
    });
    fits = fits && (out_ == nullptr || shape_ == out_->geometry.shape);
    if (fits || !is_remote()) return fits;
    std::string shapes;
    for_each_array([&](const Array& x) { shapes += " " + to_string(x.geometry.shape); });
    fail_with(PyExc_ValueError, "operands could not be broadcast together with shapes" + shapes +
                                    (out_ != nullptr ? " " + to_string(out_->geometry.shape) : ""));
  }

  /// Null for the usual one.
  const Dims* find_order() {
    if (shape_.size() < 2 ||
        (out_ != nullptr ? out_->geometry.is_row_major()
                         : !any_array([](const Array& x) { return !x.geometry.is_row_major(); })))
      return nullptr;
    std::vector<Geometry> views;
    if (out_ != nullptr) {
      views.push_back(out_->geometry);
    } else {
      for_each_array([&](const Array& x) { views.push_back(x.geometry.widened(shape_.size())); });
    }
    return &order_.emplace(memory_order(views));
  }

  nb::object run_at_once() {
    if (loop_.function == nullptr || (out_ != nullptr && out_->geometry.type != loop_.result))
      return {};
    std::array<Strided, 3> operands;
    for (std::size_t i = 0; Given & x : given_) {
      if (x.array != nullptr && x.kind != loop_.operands) return {};
      operands[i++] = x.array != nullptr ? Strided{x.array->data(), &x.array->geometry}
                                         : Strided{x.element.bytes.data()};
    }
    const Dims* order = find_order();
    Strided& written = operands[given_.size()];
    Element only;
    nb::object result;
    if (out_ != nullptr) {
      written = {out_->data(), &out_->geometry};
      const auto spoils = [&](const Strided& read) { return may_spoil(written, read); };
      if (std::ranges::any_of(std::span(operands).first(given_.size()), spoils) ||
          out_->geometry.may_repeat())
        return {};
      out_->storage().note_write();
      result = nb::borrow(out_->object());
    } else if (shape_.empty()) {
      written = {only.bytes.data()};
    } else {
      result = new_empty(shape_, loop_.result, order);
      const Array& made = *array_or_selection_in(result);
      written = {made.data(), &made.geometry};
    }
    with_float_errors(function_.name(), [&] {
      run_loop(loop_.function, loop_.data, shape_, order,
               std::span(operands).first(given_.size() + 1));
    });
    if (result.is_valid()) return result;
    return checked(PyArray_Scalar(only.bytes.data(), facts_of(loop_.result).descr, nullptr));
  }

  [[nodiscard]] bool is_worth_recording() const {
    if (!function_.has_op() || !any_array([](const Array&) { return true; })) return false;
    if (is_remote()) return !must_run_in_numpy(true);
    if (shape_.empty()) return false;
    // A constant that is made in a capture may outlive it.
    if (Captures::current() != 0 && (out_ != nullptr || !any_array(is_closed_over))) return false;
    const std::int64_t size = count_of(shape_);
    if (any_array([](const Array& x) { return x.storage().stays_lazy(x.geometry); }))
      return size >= (out_ != nullptr ? shared->least_recorded : 1) && !must_run_in_numpy(false);
    // NumPy divides integers by one number with a multiplication.
    if (function_.is(&kfuse::floor_divide) && PyTypeNum_ISINTEGER(loop_.operands) &&
        given_[1].array == nullptr)
      return false;
    const auto is_due = [&](const Array& x) {
      return x.storage().is_shared() && x.geometry.size() == size;
    };
    const bool runs_alone =
        any_array(is_due) ||
        (out_ != nullptr &&
         !out_->storage().may_defer(out_->geometry.permuted(memory_order({&out_->geometry, 1}))));
    // NumPy takes a vector at a time, so narrow elements count for less.
    const std::int64_t doubles =
        size * std::min<std::int64_t>(facts_of(loop_.operands).bytes, 8) / 8;
    return doubles >= shared->least_recorded * (runs_alone ? unfused_factor : 1) &&
           !must_run_in_numpy(false);
  }

  /// Undefined if NumPy had better. `read` gives an array's tensor.
  [[nodiscard]] Tensor apply(const auto& read, bool is_remote) const {
    std::array<Ufunc::Input, 2> inputs;
    for (std::size_t i = 0; const Given& x : given_) {
      if (x.array == nullptr) inputs[i].number = to_engine_scalar(x.element, loop_.operands);
      if (x.array != nullptr) inputs[i].tensor = cast(read(*x.array), loop_.operands);
      ++i;
    }
    return function_.record(loop_, std::move(inputs), is_remote);
  }

  [[nodiscard]] bool fits_out() const {
    return out_ == nullptr || out_->geometry.type == loop_.result ||
           PyArray_CanCastTypeTo(facts_of(loop_.result).descr, facts_of(out_->geometry.type).descr,
                                 NPY_SAME_KIND_CASTING) != 0;
  }

  nb::object record() {
    if (out_ != nullptr) {
      if (!fits_out() || out_->geometry.may_repeat()) return {};
      check_writable(*out_);
    }
    Device device = out_ != nullptr ? out_->storage().device() : Device::cpu();
    for_each_array([&](const Array& x) {
      if (device == Device::cpu()) device = x.storage().device();
    });
    if (out_ != nullptr && out_->storage().device() != device) return {};
    const Dims* order = find_order();
    const auto arranged = [&](const Geometry& view) {
      return order != nullptr ? view.widened(shape_.size()).permuted(*order) : view;
    };
    Recording recording(device, count_of(shape_));
    Tensor result =
        apply([&](const Array& x) { return recording.read(x, arranged(x.geometry)); }, is_remote());
    if (!result.defined()) return {};
    if (out_ == nullptr) return recording.finish(std::move(result), order);
    const Geometry view = arranged(out_->geometry);
    result = cast(std::move(result), view.type);
    if (result.shape() != view.shape) result = broadcast_to(std::move(result), view.shape);
    recording.write(*out_, view, std::move(result));
    return nb::borrow(out_->object());
  }

  /// Selections by one mask, and numbers, give a selection by that mask.
  nb::object record_selected() {
    if (!function_.has_op() ||
        any_array([](const Array& x) { return !x.selection && !x.geometry.shape.empty(); }) ||
        std::ranges::none_of(given_, is_selection) || !fits_out() ||
        (out_ != nullptr && out_ != given_[0].array))
      return {};
    const Tensor mask = std::ranges::find_if(given_, is_selection)->array->selection->mask;
    const bool is_remote = mask.device() != Device::cpu() || Captures::current() != 0;
    const auto differs = [&](const Array& x) {
      return x.selection && !kfuse::detail::are_surely_equal(x.selection->mask, mask);
    };
    if (any_array(differs) || must_run_in_numpy(is_remote) || (out_ != nullptr && !out_->selection))
      return {};
    // Another thread may resolve one while this lets go of the GIL.
    std::array<Tensor, 2> selected;
    for (std::size_t i = 0; i < given_.size(); ++i) {
      if (is_selection(given_[i])) selected[i] = given_[i].array->selection->values;
    }
    Recording recording(mask.device());
    const auto read = [&](const Array& x) {
      const Tensor& values = selected[&x == given_[0].array ? 0 : 1];
      return values.defined() ? values : with_gradient_only(mask, recording.read(x));
    };
    Tensor result = apply(read, is_remote);
    if (!result.defined() || recording.is_due()) return {};
    if (out_ == nullptr) return new_selection(std::move(result), mask);
    result = cast(std::move(result), out_->geometry.type);
    if (!out_->selection) return {};
    out_->selection->values = std::move(result);
    return nb::borrow(out_->object());
  }

  Ufunc& function_;
  std::span<Given> given_;
  Array* out_;
  const Ufunc::Loop& loop_;
  Shape shape_;
  std::optional<Dims> order_;
};

/// NumPy cannot convert a list for an operand that it cannot read.
bool classify_lists(std::span<Given> given) {
  const bool is_needed = std::ranges::any_of(given, [](const Given& x) {
    return x.array != nullptr && !x.array->selection && x.array->storage().is_remote();
  });
  for (Given& x : given) {
    if (x.kind != no_type) continue;
    if (!is_needed ||
        !(PyList_Check(x.number.ptr()) || PyTuple_Check(x.number.ptr()) || is_numpys(x.number)))
      return false;
    x.made = hook("values_for")(x.number, nb::none());
    classify(x.made, x);
  }
  return true;
}

}  // namespace

nb::object compute(Ufunc& function, std::span<PyObject* const> inputs, PyObject* out) {
  std::array<Given, 2> both;
  const std::span given = std::span(both).first(inputs.size());
  bool is_plain = true;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    classify(inputs[i], given[i]);
    is_plain &= given[i].kind != no_type;
  }
  if (!is_plain && !classify_lists(given)) return {};
  Array* to = out != nullptr ? operand_in(out) : nullptr;
  if (out != nullptr && (to == nullptr || !to->is_writable)) return {};
  const Ufunc::Loop loop = function.loop_for(given.front().kind, given.back().kind);
  if (loop.operands == no_type) return {};
  for (Given& x : given) {
    if (x.array == nullptr && !pack(x.number, loop.operands, x.element)) return {};
  }
  return Call(function, given, to, loop).run();
}

nb::object call_elementwise(Ufunc& function, const Arguments& arguments) {
  const Py_ssize_t inputs = function.input_count();
  const Py_ssize_t total = arguments.total();
  if (arguments.count < inputs || total > inputs + 1 ||
      (total > arguments.count && arguments.keyword("out") == nullptr))
    return {};
  PyObject* out = total > inputs ? arguments.items[inputs] : Py_None;
  if (total > arguments.count && PyTuple_CheckExact(out) && Py_SIZE(out) == 1)
    out = PyTuple_GetItem(out, 0);
  return compute(function, {arguments.items, static_cast<std::size_t>(inputs)},
                 out == Py_None ? nullptr : out);
}

}  // namespace kfuse::python::arrays
