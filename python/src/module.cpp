// The extension, and its plain values: dtypes, devices, sizes, the config, the stats and errors.

#include "python/src/bindings.hpp"

#include <kfuse/detail/field_lists.hpp>

namespace kfuse::python {
namespace {

constexpr std::array code_names = {
    "invalid_argument", "invalid_shape",      "invalid_axis",  "invalid_dtype",
    "invalid_config",   "index_out_of_range", "out_of_memory", "compilation_failed",
    "callback_failed",  "device_unavailable", "device_failed", "io_failed",
    "internal"};
static_assert(code_names.size() == static_cast<std::size_t>(ErrorCode::internal));

}  // namespace

void raise_in_python(const Error& error, bool is_numpys_too) {
  const bool is_pythons_too = is_numpys_too || error.code() == ErrorCode::out_of_memory ||
                              error.code() == ErrorCode::index_out_of_range;
  const nb::object type =
      nb::module_::import_("kfuse._error").attr(is_pythons_too ? "like_numpys" : "Error");
  const nb::object text = nb::bytes(error.what()).attr("decode")("utf-8", "replace");
  nb::object raised = type(text, code_names.at(static_cast<std::size_t>(error.code()) - 1));
  try {
    std::rethrow_if_nested(error);
  } catch (const nb::python_error& cause) {
    // An interrupt is not a failure of the callback that it landed in.
    if (cause.matches(PyExc_Exception)) {
      raised.attr("__cause__") = cause.value();
    } else {
      raised = nb::borrow(cause.value());
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): its text is in the message already.
  }
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
}

namespace {

void bind_size(nb::module_& module) {
  nb::class_<Size> size(
      module, "Size",
      "An integer that a Program works out afresh in each run, such as an extent of an input.\n\n"
      "It has + - * // and %. It cannot be compared or made an int, since the program would keep "
      "the answer.");
  const auto arithmetic = [&](const std::string& name, Size (*op)(Size, Size)) {
    const auto apply = [op](nb::handle a, nb::handle b) -> Anything {
      for (const nb::handle side : {a, b}) {
        if (!nb::isinstance<Size>(side) && !PyLong_Check(side.ptr()))
          return nb::borrow<Anything>(Py_NotImplemented);
      }
      return nb::borrow<Anything>(nb::cast(op(to_size(a), to_size(b))));
    };
    size.def(("__" + name + "__").c_str(),
             [apply](nb::handle self, const SizeLike& other) { return apply(self, other); });
    size.def(("__r" + name + "__").c_str(),
             [apply](nb::handle self, const SizeLike& other) { return apply(other, self); });
  };
  arithmetic("add", &kfuse::operator+);
  arithmetic("sub", &kfuse::operator-);
  arithmetic("mul", &kfuse::operator*);
  arithmetic("floordiv", &kfuse::operator/);
  arithmetic("mod", &kfuse::operator%);
  const auto refuse = [](nb::handle /*self*/, const nb::args& /*other*/) -> bool {
    throw nb::type_error(
        "a Size changes from run to run, so it cannot be compared or tested. Its `example` is the "
        "number in this capture.");
  };
  size.def(nb::init<std::int64_t>(), "value"_a,
           "As an argument of a compiled function, it can change without a new capture.")
      .def("__neg__", [](Size self) { return 0 - self; })
      .def("__bool__", refuse)
      .def("__eq__", refuse)
      .def_prop_ro("example", &Size::example,
                   "Its value for the examples. A program keeps whatever is done with that.")
      .def("__repr__",
           [](Size self) { return "Size(example=" + std::to_string(self.example()) + ")"; });
}

void bind_config(nb::module_& module) {
  using C = FusionConfig;
  const C defaults;
  nb::class_<C> config(
      module, "FusionConfig",
      "How an Engine fuses and caches. It is immutable: the with_ methods give a changed copy.");
  config.def(
      "__init__",
      [](C* self, bool enabled, std::int64_t pending, std::int64_t least, std::int64_t most,
         bool cache, std::int64_t entries, std::int64_t bytes, bool patterns, bool stats,
         bool contract, bool by_cost) {
        new (self) C{enabled, pending,  least, most,     cache,  entries,
                     bytes,   patterns, stats, contract, by_cost};
      },
      nb::kw_only(), "enabled"_a = defaults.enabled, "max_pending_ops"_a = defaults.max_pending_ops,
      "min_fusion_ops"_a = defaults.min_fusion_ops, "max_fusion_ops"_a = defaults.max_fusion_ops,
      "cache_enabled"_a = defaults.cache_enabled,
      "cache_max_entries"_a = defaults.cache_max_entries,
      "cache_max_bytes"_a = defaults.cache_max_bytes,
      "detect_advanced_patterns"_a = defaults.detect_advanced_patterns,
      "track_stats"_a = defaults.track_stats, "contract"_a = defaults.contract,
      "fuse_by_cost"_a = defaults.fuse_by_cost);
#define KFUSE_FIELD(field, builder, doc) \
  config.def_ro(#field, &C::field, doc)  \
      .def(#builder, &C::builder, "A copy with another " #field ".")
  KFUSE_FIELD(enabled, with_enabled, "Off: each op runs at once as its own kernel.");
  KFUSE_FIELD(max_pending_ops, with_max_pending_ops,
              "How many ops may wait. When more are recorded, the oldest ones run.");
  KFUSE_FIELD(min_fusion_ops, with_min_fusion_ops, "A group with fewer ops runs op by op.");
  KFUSE_FIELD(max_fusion_ops, with_max_fusion_ops, "Ops per kernel, 1024 at most.");
  KFUSE_FIELD(cache_enabled, with_cache, "Off: nothing compiled is kept.");
  KFUSE_FIELD(cache_max_entries, with_cache_size, "The most kernels that are kept.");
  KFUSE_FIELD(cache_max_bytes, with_cache_bytes, "The most bytes of them.");
  KFUSE_FIELD(detect_advanced_patterns, with_advanced_patterns,
              "Off: nothing fuses past a reduction.");
  KFUSE_FIELD(track_stats, with_stats, "Off: the counters are not touched.");
  KFUSE_FIELD(contract, with_contract, "On: a multiply and an add may be rounded once.");
  KFUSE_FIELD(fuse_by_cost, with_fuse_by_cost,
              "On: a kernel also ends where more ops would not pay.");
  config.def_static("disabled", &C::disabled, "The defaults, with fusion off.")
      .def_static("fixed_limits", &C::fixed_limits,
                  "64 pending ops and 16 to a kernel, whatever they cost.")
      .def("validate", &C::validate, "Raises an Error that names a bad field.")
      .def("to_json", &C::to_json, "One flat object, with a version.")
      .def_static("from_json", &C::from_json, "json"_a,
                  "Missing keys keep their defaults, and unknown ones are errors.")
      .def(
          "__eq__",
          [](const C& self, nb::handle other) {
            return nb::isinstance<C>(other) && self == nb::cast<C>(other);
          },
          "other"_a.none())
      .def("__getstate__", &C::to_json)
      .def("__setstate__",
           [](C& self, const std::string& json) { new (&self) C(C::from_json(json)); })
      .def("__repr__", [](const C& self) { return "FusionConfig " + self.to_json(); });
}

void bind_stats(nb::module_& module) {
  using S = FusionStatsSnapshot;
#define KFUSE_FIGURE(name) std::pair(#name, &S::name),
  static constexpr std::array figures = {KFUSE_STATS_FIELDS(KFUSE_FIGURE)};
  nb::class_<S> stats(module, "FusionStatsSnapshot",
                      "An engine's counters at one moment. It prints as a table, and snapshots can "
                      "be added and subtracted.");
  for (const auto& [name, figure] : figures) stats.def_ro(name, figure);
  stats.def("fusion_rate", &S::fusion_rate, "Ops fused over ops recorded.")
      .def("cache_hit_rate", &S::cache_hit_rate, "Hits over hits and misses.")
      .def("launch_reduction_pct", &S::launch_reduction_pct,
           "Launches saved, as a percentage of ops recorded.")
      .def("to_json", &S::to_json, "One flat object.")
      .def("__repr__", &S::to_string)
      .def(
          "__eq__",
          [](const S& self, nb::handle other) {
            return nb::isinstance<S>(other) && self == nb::cast<S>(other);
          },
          "other"_a.none())
      .def("__getstate__",
           [](const S& self) {
             nb::dict state;
             for (const auto& [name, figure] : figures) state[name] = self.*figure;
             return state;
           })
      .def("__setstate__",
           [](S& self, const nb::dict& state) {
             new (&self) S{};
             for (const auto& [name, figure] : figures) {
               if (state.contains(name)) self.*figure = nb::cast<std::uint64_t>(state[name]);
             }
           })
      .def(
          "__sub__", [](const S& after, const S& before) { return after - before; },
          nb::is_operator(),
          "What happened between two snapshots, with the gauges of the later one.")
      .def("__add__", [](S sum, const S& other) {
        for (const auto& [name, figure] : figures) sum.*figure += other.*figure;
        return sum;
      });
}

}  // namespace

void bind_values(nb::module_& module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise_in_python(error);
    }
  });
  nb::enum_<DType> dtype(module, "DType", "The type of a tensor's elements.");
  for (std::size_t i = 0; i < kfuse::detail::dtype_names.size(); ++i)
    dtype.value(std::string(name_of(static_cast<DType>(i))).c_str(), static_cast<DType>(i));
  nb::class_<Device>(
      module, "Device",
      R"(Where a tensor lies: "cpu", "cuda" or "cuda:1". Such a string serves as well.)")
      .def(
          "__init__",
          [](Device* self, const DeviceLike& name) { new (self) Device(to_device(name)); },
          "name"_a)
      .def_prop_ro("kind",
                   [](Device self) { return self.kind == Device::Kind::cpu ? "cpu" : "cuda"; })
      .def_ro("index", &Device::index)
      .def(
          "__eq__",
          [](Device self, nb::handle other) { return to_string(self) == device_name(other); },
          "other"_a.none())
      .def("__hash__", [](Device self) { return nb::hash(nb::cast(to_string(self))); })
      .def("__reduce__",
           [](Device self) {
             return nb::make_tuple(nb::type<Device>(), nb::make_tuple(to_string(self)));
           })
      .def("__repr__", [](Device self) { return to_string(self); });
  bind_size(module);
  bind_config(module);
  bind_stats(module);
}

}  // namespace kfuse::python

NB_MODULE(_core, module) {  // NOLINT
  using namespace kfuse::python;
  // The default engine, and whatever else is alive at exit, is no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = KFUSE_VERSION;
  bind_values(module);
  bind_tensor(module);
  bind_cuda(module);
  bind_tuning(module);
  bind_engine(module);
  bind_selection(module);
  bind_program(module);
  bind_guards(module);
  bind_foreign(module);
  bind_ops(module);
  bind_profiling(module);
  bind_arrays(module);
}
