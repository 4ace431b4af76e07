// A team takes several rows in turn, and adds each into a row of partial sums of its own. A thread
// has the same columns in every turn. Two more launches add those rows up, in a fixed order.
//
// Each sum has a row of `partials` for each slice of the teams, and then one for each team.

#include "jit/cuda/codegen/nests.hpp"

namespace kfuse::jit::cuda {
namespace {

std::string slices_of(const Body& body, std::size_t place) {
  return fmt::format(
      "reinterpret_cast<double*>(a.partials) + {} * (a.teams + u64(a.slices)) * a.extent{}", place,
      body.schedule.lane());
}

std::string teams_of(const Body& body, std::size_t place) {
  const DType dtype = body.kernel.accesses[body.kernel.column_sums[place]].dtype;
  return fmt::format("reinterpret_cast<{}*>({} + u64(a.slices) * a.extent{})", register_type(dtype),
                     slices_of(body, place), body.schedule.lane());
}

}  // namespace

void for_each_turn(const Body& body, std::string_view team, const std::function<void()>& row) {
  Writer& out = body.out;
  if (body.kernel.column_sums.empty()) {
    out.line("const index_t item = {};", team);
    return row();
  }
  out.line("const index_t team = {};", team);
  for (std::size_t place = 0; const std::size_t access : body.kernel.column_sums) {
    out.line("auto* const team_sums{} = {} + u64(kf::minimum(team, a.teams)) * a.extent{};", access,
             teams_of(body, place++), body.schedule.lane());
  }
  out.line("#pragma unroll 1");
  out.block("for (index_t row_in_turn = 0; row_in_turn < a.turns; ++row_in_turn)", [&] {
    out.line("const index_t item = team * a.turns + row_in_turn;");
    row();
  });
}

void write_column_totals(const Body& body) {
  Writer& out = body.out;
  out.line("const u64 columns = a.extent{};", body.schedule.lane());
  out.block("for (u64 i = thread; i < columns * (a.phase == 1 ? a.slices : 1); i += threads)", [&] {
    for (std::size_t place = 0; const std::size_t access : body.kernel.column_sums) {
      out.block("", [&] {
        out.line("double* const slices = {};", slices_of(body, place));
        out.line("const auto* const teams = {};", teams_of(body, place));
        out.line("double total = 0;");
        out.block("if (a.phase == 1)", [&] {
          out.line(
              "for (u64 j = i; j < a.teams * columns; j += a.slices * columns) total += teams[j];");
          out.line("slices[i] = total;");
        });
        out.block("else", [&] {
          out.line("for (index_t j = 0; j < a.slices; ++j) total += slices[j * columns + i];");
          out.line("a.base{}[i] = total;", access);
        });
      });
      ++place;
    }
  });
}

}  // namespace kfuse::jit::cuda
