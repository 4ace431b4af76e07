// The nests that reduce nothing.

#include "jit/cuda/codegen/expressions.hpp"
#include "jit/cuda/codegen/nests.hpp"

namespace kfuse::jit::cuda {
namespace {

/// Puts chunk `u` in the tile, running along dimension `along`.
void locate_in_tile(const Body& body, std::size_t along, std::size_t across) {
  Writer& out = body.out;
  const int per_line = tile_edge / body.schedule.width;
  out.line("const u32 place = threadIdx.x + u * {};", per_line * tile_edge / body.schedule.unroll);
  out.line("const u32 along = place % {0} * {1}, across = place / {0};", per_line,
           body.schedule.width);
  out.line("const index_t i{0} = corner{0} + along, i{1} = corner{1} + across;", along, across);
  body.find_elements(
      "n", fmt::format("threadIdx.x < a.members && i{0} < a.extent{0} && i{1} < a.extent{1}", along,
                       across));
}

void stage(const Body& body, const std::vector<std::size_t>& staged) {
  Writer& out = body.out;
  const Schedule& schedule = body.schedule;
  const auto for_each_chunk = [&](const std::function<void(std::size_t)>& step) {
    out.unrolled('u', schedule.unroll, [&] {
      locate_in_tile(body, schedule.lane() - 1, schedule.lane());
      out.block("if (n != 0)", [&] { std::ranges::for_each(staged, step); });
    });
  };
  for (const std::size_t slot : staged) {
    out.line("kf::Chunk<{}, {}> staged{}[{}] = {{}};",
             memory_type(body.kernel.accesses[slot].dtype), schedule.width, slot, schedule.unroll);
  }
  for_each_chunk([&](std::size_t slot) {
    out.line("kf::load_vector(staged{0}[u], a.base{0} + {1}, n);", slot, body.offset(slot));
  });
  out.line("__syncthreads();");
  for_each_chunk([&](std::size_t slot) {
    out.line("kf::store_each(staged{0}[u], &tile{0}[across][along], n, 1);", slot);
  });
  out.line("__syncthreads();");
}

}  // namespace

std::vector<ir::ValueId> all_effects(const Body& body) {
  std::vector<ir::ValueId> effects = body.sweeps.passes[0].effects;
  effects.insert(effects.end(), body.sweeps.row_effects.begin(), body.sweeps.row_effects.end());
  return effects;
}

void write_pointwise(const Body& body) {
  Writer& out = body.out;
  const Schedule& schedule = body.schedule;
  Scope scope = body.enter();
  const auto locate = [&] {
    out.line("const index_t item = first + u * threads;");
    body.decompose("item", 0, schedule.lane());
    body.find_elements("n", "item < a.items");
  };
  out.block(fmt::format("for (index_t first = thread; first < a.items; first += {} * threads)",
                        schedule.unroll),
            [&] {
              body.evaluate(all_effects(body), {}, scope,
                            {schedule.unroll, schedule.width, schedule.ragged, locate});
            });
}

void write_tiled(const Body& body) {
  Writer& out = body.out;
  const Schedule& schedule = body.schedule;
  std::vector<std::size_t> staged;
  for (std::size_t slot = 0; slot < schedule.walks.size(); ++slot) {
    if (schedule.walks[slot] != Walk::staged) continue;
    staged.push_back(slot);
    // The spare column spreads each of the tile's columns over all the banks.
    out.line("__shared__ {} tile{}[{}][{}];", memory_type(body.kernel.accesses[slot].dtype), slot,
             tile_edge, tile_edge + 1);
  }
  Scope scope = body.enter();
  const auto locate = [&] { locate_in_tile(body, schedule.lane(), schedule.lane() - 1); };
  out.block("for (index_t item = blockIdx.x; item < a.items; item += gridDim.x)", [&] {
    body.decompose("item", 0, schedule.lane());
    stage(body, staged);
    body.evaluate(all_effects(body), {}, scope, {schedule.unroll, schedule.width, false, locate});
  });
}

}  // namespace kfuse::jit::cuda
