#include "runtime/selection/excursion.hpp"

#include "runtime/current_context.hpp"
#include "runtime/selection/task.hpp"

namespace kfuse::runtime {
namespace {

void copy(ContextState& to, std::byte* destination, ContextState& from, const std::byte* source,
          std::size_t bytes) {
  if (from.device == Device::cpu()) return to.queue->copy_in(destination, source, bytes);
  if (to.device == Device::cpu()) return from.queue->copy_out(destination, source, bytes);
  const std::shared_ptr<jit::Buffer> between =
      current_context(to.engine, Device::cpu()).queue->allocate(bytes);
  from.queue->copy_out(between->data, source, bytes);
  to.queue->copy_in(destination, between->data, bytes);
}

}  // namespace

Excursion::Excursion(ContextState& home, Device device, Workspace& workspace,
                     const fusion::Step& step)
    : home_(home), space_(workspace), site_(new_context(home.engine, device, Purpose::ordinary)) {
  const auto mirror = [&](ir::NodeId id, bool with_contents) {
    std::byte* address = space_.addresses[id];
    const ir::Region region = region_of(space_.subgraph.graph, id, address);
    if (region.begin == region.end) return;
    const std::size_t lead = region.first - region.begin;
    const std::size_t bytes = region.end - region.begin;
    const std::shared_ptr<jit::Buffer> buffer = site().queue->allocate(bytes);
    if (with_contents) copy(site(), buffer->data, home, address - lead, bytes);
    mirrors_.push_back({id, buffer, buffer->data + lead, bytes});
  };
  for (const ir::NodeId id : step.reads) mirror(id, true);
  input_count_ = mirrors_.size();
  for (const ir::NodeId id : step.outputs) mirror(id, false);
  for (Mirror& each : mirrors_) std::swap(each.address, space_.addresses[each.id]);
}

Excursion::~Excursion() {
  for (const Mirror& each : mirrors_) space_.addresses[each.id] = each.address;
}

ContextState& Excursion::site() const { return Handles::state(site_); }

void Excursion::come_home() {
  for (const Mirror& output : std::span(mirrors_).subspan(input_count_))
    copy(home_, output.address, site(), output.buffer->data, output.bytes);
  const ir::IndexFault fault = site().queue->fault(true);
  if (space_.fault.raised == 0) space_.fault = fault;
}

}  // namespace kfuse::runtime
