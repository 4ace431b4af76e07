#include "jit/cuda/codegen/source.hpp"

#include "jit/cuda/codegen/nests.hpp"
#include "jit/cuda/codegen/parameters.hpp"

namespace kfuse::jit::cuda {
namespace {

// The build wraps the files of prelude/ in quotes.
constexpr std::string_view prelude =
#include "cuda_prelude.inc"
    ;

}  // namespace

std::string write_source(const ir::Kernel& kernel, const Schedule& schedule) {
  Writer out;
  out.line("{}", prelude);
  out.line("using index_t = u{0};\nusing offset_t = i{0};\n", schedule.wide ? 64 : 32);
  out.line("{}", declare_parameters(kernel, schedule));
  std::string head = "extern \"C\" __global__ void ";
  // Without the second bound, ptxas would rather spill than give up a second block.
  if (schedule.few_registers)
    head += has_costly_float64(kernel) ? "__launch_bounds__(1024, 1) " : "__launch_bounds__(1024) ";
  if (schedule.cluster > 1) head += fmt::format("__cluster_dims__({}, 1, 1) ", schedule.cluster);
  head += kernel.symbol +
          (schedule.has_twins ? "(const __grid_constant__ Twins twins)" : "(const Parameters a)");
  out.block(head, [&] {
    if (schedule.has_twins) {
      out.line("const kf::Blocks own = kf::find_twin(twins.ends);");
      out.line("const Parameters& a = twins.each[own.place];");
    } else {
      out.line("const kf::Blocks own = {{0, blockIdx.x, gridDim.x}};");
    }
    out.line("const index_t thread = index_t(own.block) * blockDim.x + threadIdx.x;");
    out.line("const index_t threads = index_t(own.count) * blockDim.x;");
    // Stored at once: carrying the start to the end would cost registers, and so occupancy.
    if (schedule.instrumented)
      out.line("if (thread % 32 == 0) a.spans[thread / 32] = WarpSpan{{kf::sm_id(), clock64()}};");
    const Body body(out, kernel, schedule);
    switch (schedule.nest) {
      case Nest::pointwise: write_pointwise(body); break;
      case Nest::tiled: write_tiled(body); break;
      case Nest::sort: write_sort(body); break;
      default: write_reduction(body);
    }
    if (!schedule.instrumented) return;
    out.line("__syncwarp();");
    out.line("if (thread % 32 == 0) a.spans[thread / 32].end = clock64();");
  });
  return out.text();
}

}  // namespace kfuse::jit::cuda
