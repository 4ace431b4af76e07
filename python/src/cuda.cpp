// What kfuse.cuda has: occupancy, launch choices, and compiled kernels.

#include "python/src/bindings.hpp"

namespace kfuse::python {
namespace {

using namespace cuda;

void bind_occupancy(nb::module_& m) {
  using D = DeviceProperties;
  bind_input<D>(m, "DeviceProperties", "What a GPU has to share out among blocks.")
      .KFUSE_RW(D, name)
      .KFUSE_RW(D, architecture)
      .KFUSE_RW(D, sm_count)
      .KFUSE_RW(D, max_threads_per_block)
      .KFUSE_RW(D, max_threads_per_sm)
      .KFUSE_RW(D, max_blocks_per_sm)
      .KFUSE_RW(D, registers_per_sm)
      .KFUSE_RW(D, shared_bytes_per_sm)
      .KFUSE_RW(D, reserved_shared_bytes_per_block)
      .def_static("of", &D::of, "arch"_a, R"(A typical card of an architecture, such as "sm_90".)");
  using K = KernelResources;
  bind_input<K>(m, "KernelResources", "What a compiled kernel needs, as ptxas reports it.")
      .KFUSE_RW(K, registers)
      .KFUSE_RW(K, shared_bytes)
      .KFUSE_RW(K, shared_bytes_per_thread)
      .KFUSE_RW(K, local_bytes)
      .KFUSE_RW(K, constant_bytes);
  nb::enum_<Factor>(m, "Factor", "A resource that can limit occupancy.")
      .value("registers", Factor::registers)
      .value("shared_memory", Factor::shared_memory)
      .value("threads_per_block", Factor::threads_per_block)
      .value("blocks_per_sm", Factor::blocks_per_sm)
      .value("warp_allocation", Factor::warp_allocation);
  nb::class_<Limit>(m, "Limit", "A resource that has no room for another block.")
      .KFUSE_RO(Limit, factor)
      .KFUSE_RO(Limit, use)
      .KFUSE_RO(Limit, limit);
  using O = Occupancy;
  nb::class_<O>(m, "Occupancy", "How many blocks of a kernel an SM holds, and why no more.")
      .KFUSE_RO(O, kernel)
      .KFUSE_RO(O, threads)
      .KFUSE_RO(O, registers_per_block)
      .KFUSE_RO(O, shared_bytes_per_block)
      .KFUSE_RO(O, max_active_blocks)
      .KFUSE_RO(O, max_blocks_per_sm)
      .KFUSE_RO(O, theoretical)
      .KFUSE_RO(O, limits)
      .KFUSE_RO(O, best_block_size)
      .KFUSE_RO(O, min_grid_size)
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
  bind_input<H>(m, "LaunchHeuristics", "What the launch optimizer aims for.")
      .KFUSE_RW(H, target_occupancy)
      .KFUSE_RW(H, min_block_size)
      .KFUSE_RW(H, max_block_size)
      .KFUSE_RW(H, prefer_high_occupancy)
      .KFUSE_RW(H, dynamic_block_sizing)
      .KFUSE_RW(H, register_weight)
      .KFUSE_RW(H, shared_memory_weight);
  using R = LaunchRequest;
  bind_input<R>(m, "LaunchRequest", "A kernel with a grid-stride loop, and the work for it.")
      .KFUSE_RW(R, name)
      .KFUSE_RW(R, kernel)
      .KFUSE_RW(R, items)
      .KFUSE_RW(R, threads_per_item)
      .KFUSE_RW(R, items_at_once);
  using C = LaunchConfig;
  nb::class_<C>(m, "LaunchConfig", "A block and a grid, with the reasons for them.")
      .KFUSE_RO(C, block)
      .KFUSE_RO(C, grid)
      .KFUSE_RO(C, shared_bytes)
      .KFUSE_RO(C, estimated_occupancy)
      .KFUSE_RO(C, reasons)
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
  using M = Measurement;
  nb::class_<M>(m, "Measurement", "What a run on a device showed.")
      .KFUSE_RO(M, achieved_occupancy)
      .KFUSE_RO(M, seconds)
      .KFUSE_RO(M, gb_per_second)
      .KFUSE_RO(M, bandwidth_share);
  using K = CompiledKernel;
  nb::class_<K>(m, "CompiledKernel",
                "One of kfuse's kernels. `measured` is None unless it was measured.")
      .KFUSE_RO(K, name)
      .KFUSE_RO(K, schedule)
      .KFUSE_RO(K, source)
      .KFUSE_RO(K, ptx)
      .KFUSE_RO(K, resources)
      .KFUSE_RO(K, spill_bytes)
      .KFUSE_RO(K, launch)
      .KFUSE_RO(K, measured)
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
