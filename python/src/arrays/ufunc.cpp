#include "python/src/arrays/ufunc.hpp"

#include "python/src/arrays/recording.hpp"

#include <kfuse/detail/op_lists.hpp>

#include <cmath>
#include <map>
#include <unordered_map>

namespace kfuse::python::arrays {
namespace {

// Each product is half a unit in the last place, as it is for an error in x itself.
constexpr double most_multiplied_power = 16;

auto& all_ufuncs = *new std::unordered_map<PyObject*, Ufunc>;

nb::handle object_for(int kind) {
  const std::array weak = {&PyLong_Type, &PyFloat_Type, &PyComplex_Type};
  if (kind < no_type) return reinterpret_cast<PyObject*>(facts_of(kind).descr);
  return weak[static_cast<std::size_t>(kind - weak_int)];
}

/// For a whole or half exponent: products, a root and a division are far quicker than a logarithm.
Tensor multiplied_out(const Tensor& x, double exponent) {
  const double size = std::abs(exponent);
  Tensor result = size == std::floor(size) ? Tensor() : pow(x, 0.5);
  Tensor factor = result.defined() ? abs(x) : x;
  for (auto rest = static_cast<int>(size); rest > 0; rest /= 2) {
    if (rest % 2 != 0) result = result.defined() ? result * factor : factor;
    if (rest > 1) factor = square(factor);
  }
  return exponent < 0 ? reciprocal(result) : result;
}

/// Undefined where NumPy raises.
Tensor power_of(Tensor x, Type type, Scalar exponent) {
  if (PyTypeNum_ISINTEGER(type))
    return exponent.real() < 0 ? Tensor() : pow(std::move(x), exponent);
  if (exponent.imag() == 0 && exponent.real() == 0.5) return sqrt(std::move(x));
  const double size = std::abs(exponent.real());
  const double steps = PyTypeNum_ISCOMPLEX(type) ? size : 2 * size;
  const bool is_multiplied = type != NPY_HALF && exponent.imag() == 0 && size >= 1 &&
                             size <= most_multiplied_power && steps == std::floor(steps);
  return is_multiplied ? multiplied_out(x, exponent.real()) : pow(std::move(x), exponent);
}

}  // namespace

Ufunc& Ufunc::add(nb::handle theirs, const std::string& op) {
#define KFUSE_UNARY_ENTRY(name, ...) {#name, {.unary = kfuse::name}},
#define KFUSE_BINARY_ENTRY(name, ...) {#name, {.binary = kfuse::name}},
  static const std::map<std::string, Op> ops = {
      {"", {}}, KFUSE_UNARY_OPS(KFUSE_UNARY_ENTRY) KFUSE_BINARY_OPS(KFUSE_BINARY_ENTRY)};
  const Ufunc made(reinterpret_cast<PyUFuncObject*>(theirs.inc_ref().ptr()), ops.at(op));
  return all_ufuncs.emplace(theirs.ptr(), made).first->second;
}

Ufunc* Ufunc::find(nb::handle theirs) {
  const auto found = all_ufuncs.find(theirs.ptr());
  return found != all_ufuncs.end() ? &found->second : nullptr;
}

Ufunc::Loop Ufunc::resolve(int first_kind, int last_kind) const {
  Loop loop{first_kind * kind_count + last_kind};
  nb::list kinds;
  kinds.append(object_for(first_kind));
  if (input_count() > 1) kinds.append(object_for(last_kind));
  const nb::object found =
      hook("loop_types")(nb::handle(reinterpret_cast<PyObject*>(theirs_)), *kinds);
  if (found.is_none()) return loop;
  loop.operands = nb::cast<Type>(found[0]);
  loop.result = nb::cast<Type>(found[1]);
  for (int i = 0; i < theirs_->ntypes && loop.function == nullptr; ++i) {
    const char* types = theirs_->types + std::ptrdiff_t{i} * theirs_->nargs;
    if (types[0] != loop.operands || types[input_count() - 1] != loop.operands ||
        types[input_count()] != loop.result)
      continue;
    loop.function = theirs_->functions[i];
    loop.data = theirs_->data != nullptr ? theirs_->data[i] : nullptr;
  }
  return loop;
}

Tensor Ufunc::record(const Loop& loop, std::array<Input, 2> inputs, bool is_remote) const {
  auto& [first, second] = inputs;
  // NumPy raises for a negative exponent, leaves one over zero to the processor, and finds a
  // direction for an infinity.
  const bool differs = PyTypeNum_ISINTEGER(loop.operands)
                           ? is(&kfuse::reciprocal) || (is(&kfuse::pow) && second.tensor.defined())
                           : PyTypeNum_ISCOMPLEX(loop.operands) && is(&kfuse::sign);
  if (differs && !is_remote) return {};
  const auto operand = [](Input& x) {
    return x.tensor.defined() ? Operand(std::move(x.tensor)) : Operand(x.number);
  };
  try {
    Tensor result;
    if (op_.unary != nullptr) {
      result = op_.unary(std::move(first.tensor));
    } else if (is(&kfuse::pow) && !second.tensor.defined()) {
      result = power_of(std::move(first.tensor), loop.operands, second.number);
    } else {
      result = op_.binary(operand(first), operand(second));
    }
    return result.defined() ? cast(std::move(result), loop.result) : result;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_dtype) throw;
    return {};
  }
}

}  // namespace kfuse::python::arrays
