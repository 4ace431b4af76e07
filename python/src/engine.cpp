// Engines and programs. What starts with an underscore is wrapped by the Python side.

#include "python/src/bindings.hpp"

#include <kfuse/detail/openmp.hpp>
#include <kfuse/detail/python.hpp>

#include <nanobind/stl/pair.h>

#include <chrono>
#include <csignal>

namespace kfuse::python {
namespace {

using Tensors = std::vector<Tensor>;
using Functions = std::optional<std::pair<Function, Function>>;

template <class T = void>
T* pointer_at(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// For callbacks that have nobody to throw to.
void call_quietly(const nb::object& function, auto... args) noexcept {
  if (!nb::is_alive()) return;
  const WithGil locked;
  try {
    function(args...);
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(function);
  }
}

void* call_allocator(const nb::object& function, auto... args) {
  const WithGil locked;
  return pointer_at(nb::cast<std::uintptr_t>(function(args...)));
}

CudaAllocator cuda_allocator_from(const Functions& functions) {
  if (!functions) return {};
  return {[allocate = shareable(functions->first)](std::size_t bytes, std::size_t alignment,
                                                   int device, void* stream) {
            return call_allocator(*allocate, bytes, alignment, device, number_of(stream));
          },
          [free = shareable(functions->second)](void* memory, std::size_t bytes, int device,
                                                void* stream) {
            call_quietly(*free, number_of(memory), bytes, device, number_of(stream));
          }};
}

/// Guarded by the GIL. An engine lives while it has a tensor, whatever becomes of its Python
/// object.
std::vector<std::weak_ptr<runtime::EngineState>> engines_made;

std::vector<Engine> live_engines() {
  std::vector<Engine> engines;
  for (const auto& made : engines_made) {
    if (auto state = made.lock()) engines.push_back(kfuse::detail::engine_of(std::move(state)));
  }
  return engines;
}

/// Taking the GIL can mean waiting for another thread, so it looks ten times a second at most.
bool is_interrupted() {
  thread_local std::chrono::steady_clock::time_point next_look;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_look) return false;
  next_look = now + std::chrono::milliseconds(100);
  if (gettid() != getpid()) return false;  // Only the main thread handles signals.
  const WithGil locked;
  return PyOS_InterruptOccurred() != 0;
}

/// Looking has taken the signal from Python, so its handler is called here.
void handle_interrupt() {
  const WithGil locked;
  const nb::module_ signal = nb::module_::import_("signal");
  const nb::object handler = signal.attr("getsignal")(signal.attr("SIGINT"));
  if (PyCallable_Check(handler.ptr()) != 0)
    handler(SIGINT, nb::module_::import_("sys").attr("_getframe")());
}

Engine python_engine(const FusionConfig& config, EngineOptions options) {
  const Engine engine = unlocked([&] { return Engine(config, std::move(options)); });
  std::erase_if(engines_made, [](const auto& made) { return made.expired(); });
  engines_made.emplace_back(kfuse::detail::state_of(engine));
  kfuse::detail::set_interpreter_lock(
      engine, {[]() -> void* { return holds_gil() ? PyEval_SaveThread() : nullptr; }, restore_gil,
               follow_blocks, is_interrupted, handle_interrupt});
  return engine;
}

void make_engine(Engine* self, const std::optional<FusionConfig>& config, int threads,
                 std::size_t pool_max_bytes, const DeviceLike& device,
                 const std::optional<Function>& parallel_for, const Functions& allocator,
                 const Functions& cuda_allocator,
                 const std::optional<cuda::LaunchHeuristics>& heuristics) {
  EngineOptions options{
      .threads = threads,
      .pool_max_bytes = pool_max_bytes,
      .device = to_device(device),
      .cuda = {heuristics.value_or(cuda::LaunchHeuristics{}), cuda_allocator_from(cuda_allocator)}};
  if (parallel_for) {
    options.parallel_for = {
        threads, [run = shareable(*parallel_for)](int count, const std::function<void(int)>& body) {
          const WithGil locked;
          (*run)(count, nb::cpp_function([&body](int i) { body(i); }, Unlocked()));
        }};
  }
  if (allocator) {
    options.allocator = {
        [allocate = shareable(allocator->first)](std::size_t bytes, std::size_t alignment) {
          return call_allocator(*allocate, bytes, alignment);
        },
        [free = shareable(allocator->second)](void* memory, std::size_t bytes) {
          call_quietly(*free, number_of(memory), bytes);
        }};
  }
  new (self) Engine(python_engine(config.value_or(FusionConfig{}), std::move(options)));
}

/// An engine on a native host's OpenMP runtime and allocator, given by their functions' addresses,
/// so that this library need not link them.
Engine native_engine(const FusionConfig& config, int threads, std::uintptr_t gomp_parallel,
                     std::uintptr_t allocate, std::uintptr_t free,
                     const Functions& cuda_allocator) {
  const auto run = [gomp_parallel](int count, const std::function<void(int)>& body) {
    kfuse::detail::run_on_openmp(pointer_at<kfuse::detail::OpenMpParallel>(gomp_parallel), 0, count,
                                 body);
  };
  const Allocator allocator = {
      [allocate](std::size_t bytes, std::size_t) {
        return pointer_at<void*(std::size_t)>(allocate)(bytes);
      },
      [free](void* memory, std::size_t) { pointer_at<void(void*)>(free)(memory); }};
  return python_engine(
      config, {.parallel_for = gomp_parallel != 0 ? ParallelFor{threads, run} : ParallelFor{},
               .allocator = allocate != 0 ? allocator : Allocator{},
               .cuda = {.allocator = cuda_allocator_from(cuda_allocator)}});
}

Tensor take_capsule(const Engine& engine, nb::handle capsule, bool read_only) {
  const bool versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0;
  if (!versioned && PyCapsule_IsValid(capsule.ptr(), "dltensor") == 0)
    throw Error(ErrorCode::invalid_argument,
                "from_dlpack: that is no DLPack capsule, or it has been used already");
  void* managed =
      PyCapsule_GetPointer(capsule.ptr(), versioned ? "dltensor_versioned" : "dltensor");
  const auto take = [&](auto* typed) {
    return read_only ? kfuse::detail::from_read_only_dlpack(engine, typed)
                     : from_dlpack(engine, typed);
  };
  Tensor tensor = versioned ? take(static_cast<DLManagedTensorVersioned*>(managed))
                            : take(static_cast<DLManagedTensor*>(managed));
  PyCapsule_SetName(capsule.ptr(), versioned ? "used_dltensor_versioned" : "used_dltensor");
  return tensor;
}

Scalar require_scalar(nb::handle object) {
  if (nb::isinstance<Size>(object)) return nb::cast<Size>(object);
  if (const std::optional<Scalar> scalar = to_scalar(object)) return *scalar;
  throw Error(ErrorCode::invalid_argument,
              std::string(nb::repr(object).c_str()) + " is not a plain number");
}

Tensor arange(const Engine& engine, nb::handle start, nb::handle stop, nb::handle step,
              std::optional<DType> dtype) {
  return engine.arange(require_scalar(start), require_scalar(stop), require_scalar(step), dtype);
}

void eval_into(const Engine& engine, const std::vector<Tensor*>& destinations, Tensors values) {
  // Other threads may look at the Python objects meanwhile, so those are changed only under the
  // GIL. But a second handle would be a copy that has to keep the old value, so they are moved.
  Tensors held;
  held.reserve(destinations.size());
  std::vector<Assignment> assignments;
  assignments.reserve(destinations.size());
  for (std::size_t i = 0; i < destinations.size(); ++i) {
    if (std::ranges::count(destinations, destinations[i]) > 1)
      throw Error(ErrorCode::invalid_argument, "eval_into: one destination was given twice");
  }
  for (std::size_t i = 0; i < destinations.size(); ++i)
    assignments.emplace_back(held.emplace_back(std::move(*destinations[i])),
                             std::move(values.at(i)));
  const auto put_back = [&](Tensors* moved) {
    for (std::size_t i = 0; i < moved->size(); ++i) *destinations[i] = std::move((*moved)[i]);
  };
  const std::unique_ptr<Tensors, decltype(put_back)> restore(&held, put_back);
  unlocked([&] { engine.eval_into(assignments); });
}

std::pair<std::string, std::string> explain_into(const Engine& engine,
                                                 const std::vector<Tensor*>& destinations,
                                                 const std::vector<Tensor*>& values) {
  std::vector<Assignment> assignments;
  assignments.reserve(destinations.size());
  for (std::size_t i = 0; i < destinations.size(); ++i)
    assignments.emplace_back(*destinations[i], *values.at(i));
  return unlocked(
      [&] { return std::pair(engine.explain(assignments), engine.explain_dot(assignments)); });
}

std::function<void(const ExternalCall&)> external_function(
    const std::optional<Function>& function) {
  if (!function) return nullptr;
  return [held = shareable(*function)](const ExternalCall& call) {
    const WithGil locked;
    (*held)(describe(call.inputs, call.hold, 0),
            describe(call.outputs, call.hold, call.inputs.size()), number_of(call.stream));
  };
}

decltype(ExternalOp::gradient) gradient_function(const std::optional<Function>& function) {
  if (!function) return nullptr;
  return [held = shareable(*function)](const Tensors& inputs, const Tensors& outputs,
                                       const Tensors& gradients) {
    const WithGil locked;
    Tensors parts;
    for (const nb::handle part : (*held)(inputs, outputs, gradients))
      parts.push_back(part.is_none() ? Tensor() : nb::cast<Tensor>(part));
    return parts;
  };
}

/// Visits the tensors in some nested lists and tuples.
void for_each_tensor(std::string_view caller, nb::handle item, const auto& visit, int depth = 0) {
  constexpr int deepest = 64;  // A list may hold itself.
  if (nb::isinstance<Tensor>(item)) return visit(item);
  if (is_array(item)) {
    const Tensor value = pending_value_of(item, caller == "eval");
    return value.defined() ? visit(nb::cast(value)) : void();
  }
  // What kfuse.array_api computes at once may be NumPy's own.
  if (nb::hasattr(item, "__array_namespace__") && nb::hasattr(item, "__array_struct__")) return;
  if (depth == deepest || (!nb::isinstance<nb::list>(item) && !nb::isinstance<nb::tuple>(item))) {
    throw Error(ErrorCode::invalid_argument, std::string(caller) +
                                                 ": it takes tensors, and was given " +
                                                 nb::str(item.type().attr("__name__")).c_str());
  }
  for (const nb::handle inner : item) for_each_tensor(caller, inner, visit, depth + 1);
}

/// The very objects, since a destination of `eval_into` is changed and its copies are not.
nb::typed<nb::list, Tensor> tensors_in(std::string_view caller, const Anything& items) {
  nb::list tensors;
  for_each_tensor(caller, items, [&](nb::handle tensor) { tensors.append(tensor); });
  return tensors;
}

void evaluate(const nb::args& items) {
  if (items.size() == 1 && nb::isinstance<Tensor>(items[0])) {
    const Tensor only = *nb::inst_ptr<Tensor>(items[0]);
    return unlocked([&] { only.engine().eval({&only, 1}); });
  }
  Tensors tensors;
  for_each_tensor("eval", items,
                  [&](nb::handle tensor) { tensors.push_back(*nb::inst_ptr<Tensor>(tensor)); });
  if (!tensors.empty()) unlocked([&] { tensors[0].engine().eval(tensors); });
}

Tensors call(const Engine& engine, const std::string& name,
             const std::vector<std::pair<Tensor, bool>>& inputs,
             const std::vector<std::pair<ShapeLike, DTypeLike>>& outputs,
             const std::optional<Function>& cpu, const std::optional<Function>& cuda,
             const std::optional<Function>& gradient) {
  std::vector<ExternalInput> ins;
  ins.reserve(inputs.size());
  for (const auto& [tensor, contiguous] : inputs)
    ins.push_back({tensor, contiguous ? Layout::contiguous : Layout::strided});
  std::vector<ExternalOutput> outs;
  outs.reserve(outputs.size());
  for (const auto& [shape, dtype] : outputs) outs.push_back({to_shape(shape), to_dtype(dtype)});
  return unlocked(&Engine::call, engine,
                  ExternalOp{name, external_function(cpu), external_function(cuda),
                             gradient_function(gradient)},
                  std::move(ins), outs);
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_context(module);
  module.def("tensors_in", tensors_in, "caller"_a, "items"_a.none());
  module.def("eval", evaluate,
             nb::sig("def eval(*tensors: Tensor | list[Tensor] | tuple[Tensor, ...]) -> None"),
             "Computes the tensors together, so that they can share kernels.");
  const auto none = nb::none();
  nb::class_<Engine>(
      module, "Engine",
      "Owns a config, caches and stats. The module's functions use a default one. Thread-safe.")
      .def("__init__", make_engine, "config"_a = none, nb::kw_only(), "threads"_a = 0,
           "pool_max_bytes"_a = EngineOptions{}.pool_max_bytes, "device"_a = "cpu",
           "parallel_for"_a = none, "allocator"_a = none, "cuda_allocator"_a = none,
           "cuda_heuristics"_a = none,
           "parallel_for(count, body) calls body(i) for each i on `threads` threads of the host's. "
           "The allocators are pairs "
           "of functions that deal in addresses: (bytes, alignment) and (address, bytes), and for "
           "CUDA the device's index and the stream after those.")
      .def_prop_rw(
          "config", &Engine::config,
          [](const Engine& self, const FusionConfig& config) {
            unlocked(&Engine::set_config, self, config);
          },
          "The config in force.")
      .def(
          "__eq__",
          [](const Engine& self, nb::handle other) {
            return nb::isinstance<Engine>(other) && self == nb::cast<Engine>(other);
          },
          "other"_a.none())
      .def("__hash__",
           [](const Engine& self) { return number_of(kfuse::detail::state_of(self).get()); })
      .def("stats", &Engine::stats, "A snapshot of the counters.")
      .def("reset_stats", &Engine::reset_stats, "Zeroes the counters.")
      .def("trim", &Engine::trim, Unlocked(), "Returns the pools' idle memory to the system.")
      .def(
          "tune",
          [](const Engine& self, const nb::callable& function, const nb::args& args,
             const nb::kwargs& kwargs) {
            nb::object result;  // Its pending ops run only if it is held.
            return unlocked(&Engine::tune, self, [&] {
              const WithGil gil;
              result = function(*args, **kwargs);
            });
          },
          nb::sig("def tune(self, function: collections.abc.Callable[..., object], /, *args, "
                  "**kwargs) -> TuningReport"),
          "As kfuse.tune, for this engine alone.")
      .def("synchronize", &Engine::synchronize, Unlocked(),
           "Runs this thread's pending ops, waits for them, and reports any bad index.")
      .def(
          "context",
          [](const Engine& self, const std::optional<DeviceLike>& device) {
            return HeldContext(device ? self.context(to_device(*device)) : self.context());
          },
          "device"_a = none, "The context that this thread records into.")
      .def(
          "make_context",
          [](const Engine& self, const std::optional<DeviceLike>& device, std::uintptr_t stream) {
            return HeldContext(self.make_context(
                device ? to_device(*device) : self.context().device(), pointer_at(stream)));
          },
          "device"_a = none, "stream"_a = 0,
          "A new context. The CUDA stream, given by its handle, must outlive it.")
      .def("_eval_into", eval_into)
      .def("_explain_into", explain_into)
      .def(
          "_explain",
          [](const Engine& self, const Tensors& tensors) {
            return std::pair(self.explain(tensors), self.explain_dot(tensors));
          },
          Unlocked())
      .def_static("_all", live_engines)
      .def(
          "_settle", [](const Engine& self, const Tensor& tensor) { self.settle(tensor); },
          Unlocked())
      .def(
          "_settle_bytes",
          [](const Engine& self, std::uintptr_t address, std::size_t bytes) {
            self.settle(pointer_at(address), bytes);
          },
          Unlocked())
      .def("_copy",
           [](const Engine& self, std::uintptr_t address, DType dtype, const AxesLike& shape) {
             return unlocked([&, extents = to_dims(shape)] {
               return self.tensor(pointer_at(address), dtype, extents);
             });
           })
      .def(
          "_borrow",
          [](const Engine& self, std::uintptr_t address, DType dtype, const AxesLike& shape,
             const AxesLike& strides, bool read_only, const Anything& owner) {
            const auto borrow = [&](auto* data) {
              return self.borrow(
                  data, dtype, to_dims(shape), to_dims(strides),
                  owner.is_none() ? nullptr : Engine::Release([held = shareable(owner)] {}));
            };
            return read_only ? borrow(pointer_at<const void>(address))
                             : borrow(pointer_at(address));
          },
          "address"_a, "dtype"_a, "shape"_a, "strides"_a, "read_only"_a, "owner"_a.none())
      .def("_take_capsule", take_capsule, "capsule"_a, "read_only"_a)
      .def(
          "_full",
          [](const Engine& self, const ShapeLike& shape, const Anything& value,
             std::optional<DType> dtype) {
            if (!nb::isinstance<Size>(value) || !dtype)
              return self.full(to_shape(shape), require_scalar(value), dtype);
            return broadcast_to(astype(self.full({}, to_size(value)), *dtype), to_shape(shape));
          },
          "shape"_a, "value"_a, "dtype"_a.none())
      .def("_arange", arange, "start"_a, "stop"_a, "step"_a, "dtype"_a.none())
      .def("_call", call, "name"_a, "inputs"_a, "outputs"_a, "cpu"_a.none(), "cuda"_a.none(),
           "gradient"_a.none())
      .def_static("_native", native_engine, "config"_a, "threads"_a, "gomp_parallel"_a,
                  "allocate"_a, "free"_a, "cuda_allocator"_a.none());
}

}  // namespace kfuse::python
