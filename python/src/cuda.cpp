// What kfuse.cuda has: occupancy, launch choices, and compiled kernels.

#include "python/src/bindings.hpp"

namespace kfuse::python {
namespace {

using namespace cuda;

void bind_occupancy(nb::module_& m) {
  using D = DeviceProperties;
  bind_input<D>(m, "DeviceProperties", "What a GPU has to share out among blocks.")
      .def_static("of", &D::of, "arch"_a, R"(A typical card of an architecture, such as "sm_90".)");
  bind_input<KernelResources>(m, "KernelResources",
                              "What a compiled kernel needs, as ptxas reports it.");
  nb::enum_<Factor>(m, "Factor", "A resource that can limit occupancy.")
      .value("registers", Factor::registers)
      .value("shared_memory", Factor::shared_memory)
      .value("threads_per_block", Factor::threads_per_block)
      .value("blocks_per_sm", Factor::blocks_per_sm)
      .value("warp_allocation", Factor::warp_allocation);
  bind_result<Limit>(m, "Limit", "A resource that has no room for another block.");
  using O = Occupancy;
  bind_fields<O>(m, "Occupancy", "How many blocks of a kernel an SM holds, and why no more.")
      .def_ro("limits", &O::limits)
      .def("__repr__", &O::to_string);
  using A = OccupancyAnalyzer;
  nb::class_<A>(m, "OccupancyAnalyzer",
                "Analyses kernels for one device, and remembers the last 4096 answers.")
      .def(nb::init<D>(), "device"_a)
      .def_prop_ro("device", &A::device, nb::rv_policy::copy)
      .def("analyze", &A::analyze, "kernel"_a, "threads"_a,
           "The occupancy with blocks of so many threads.")
      .def("cache_size", &A::cache_size, "How many answers it remembers.")
      .def("clear_cache", &A::clear_cache, "Forgets them.");
  m.def("occupancy", occupancy, "arch"_a, "threads"_a, "registers"_a, "shared_bytes"_a = 0,
        R"(The occupancy of a kernel on a typical card of an architecture, such as "sm_90".)");
}

void bind_launches(nb::module_& m) {
  using H = LaunchHeuristics;
  bind_input<H>(m, "LaunchHeuristics", "What the launch optimizer aims for.");
  using R = LaunchRequest;
  bind_input<R>(m, "LaunchRequest", "A kernel with a grid-stride loop, and the work for it.");
  using C = LaunchConfig;
  bind_fields<C>(m, "LaunchConfig", "A block and a grid, with the reasons for them.")
      .def_ro("reasons", &C::reasons)
      .def("__repr__", [](const C& self) {
        return "<" + std::to_string(self.grid) + " blocks of " + std::to_string(self.block) +
               " threads>";
      });
  using L = LaunchOptimizer;
  nb::class_<L>(m, "LaunchOptimizer", "Chooses launches for one device.")
      .def(nb::init<const DeviceProperties&, const H&>(), "device"_a,
           "heuristics"_a.sig("...") = H{})
      .def_prop_rw("heuristics", &L::heuristics, &L::set_heuristics, nb::rv_policy::copy,
                   "A copy. Assign to change them.")
      .def("optimize", &L::optimize, "request"_a, "The best launch.")
      .def(
          "report",
          [](const L& self, const std::vector<R>& requests) { return self.report(requests); },
          "requests"_a,
          "A table of the choices, with the device and the mean estimated occupancy.");
}

void bind_kernels(nb::module_& m) {
  bind_result<Measurement>(m, "Measurement", "What a run on a device showed.");
  using K = CompiledKernel;
  bind_fields<K>(m, "CompiledKernel",
                 "One of kfuse's kernels. `measured` is None unless it was measured.")
      .def_ro("measured", &K::measured)
      .def_prop_ro("cubin",
                   [](const K& self) { return nb::bytes(self.cubin.data(), self.cubin.size()); })
      .def_prop_ro("registers", [](const K& self) { return self.resources.registers; })
      .def_prop_ro("shared_bytes", [](const K& self) { return self.resources.shared_bytes; })
      .def("__repr__", [](const K& self) {
        return "<CompiledKernel of " + self.name + ": " + self.schedule + ">";
      });
  using Tensors = const std::vector<Tensor>&;
  m.def("devices", devices, Unlocked(),
        "What the driver says of each GPU. Raises an Error with the cause if there is none.");
  m.def("_compile", nb::overload_cast<Tensors, const DeviceProperties&>(compile), Unlocked());
  m.def("_explain", nb::overload_cast<Tensors, const DeviceProperties&>(explain), Unlocked());
  m.def("_measure", measure, Unlocked());
}

}  // namespace

void bind_cuda(nb::module_& module) {
  bind_occupancy(module);
  bind_launches(module);
  bind_kernels(module);
}

}  // namespace kfuse::python
