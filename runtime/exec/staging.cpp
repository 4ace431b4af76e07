#include "runtime/exec/staging.hpp"

#include "runtime/selection/task.hpp"

namespace kfuse::runtime {

void Staging::copy(const Site& to, std::byte* destination, const Site& from,
                   const std::byte* source, std::size_t bytes) {
  if (from.device == Device::cpu()) return to.queue.copy_in(destination, source, bytes);
  if (to.device == Device::cpu()) return from.queue.copy_out(destination, source, bytes);
  const std::shared_ptr<jit::Buffer> between =
      SpareQueues::Lease(queues_, Device::cpu()).site().queue.allocate(bytes);
  from.queue.copy_out(between->data, source, bytes);
  to.queue.copy_in(destination, between->data, bytes);
}

Staging::Staging(SpareQueues& queues, const Site& home, Device device, BoundGraph& bound,
                 const fusion::Step& step)
    : queues_(queues), home_(home), bound_(bound), there_(queues, device) {
  const auto mirror = [&](ir::NodeId id, bool with_contents) {
    std::byte* address = bound_.addresses[id];
    const ir::Region region = region_of(bound_.graph, id, address);
    if (region.begin == region.end) return;
    const std::size_t lead = region.first - region.begin;
    const std::size_t bytes = region.end - region.begin;
    const std::shared_ptr<jit::Buffer> buffer = site().queue.allocate(bytes);
    if (with_contents) copy(site(), buffer->data, home, address - lead, bytes);
    mirrors_.push_back({id, buffer, buffer->data + lead, bytes});
  };
  for (const ir::NodeId id : step.reads) mirror(id, true);
  input_count_ = mirrors_.size();
  for (const ir::NodeId id : step.outputs) mirror(id, false);
  for (Mirror& each : mirrors_) {
    std::swap(each.address, bound_.addresses[each.id]);
    each.block = std::exchange(bound_.bindings[each.id].block, &each.buffer);
  }
}

Staging::~Staging() {
  for (const Mirror& each : mirrors_) {
    bound_.addresses[each.id] = each.address;
    bound_.bindings[each.id].block = each.block;
  }
}

ir::IndexFault Staging::copy_back() {
  for (const Mirror& output : std::span(mirrors_).subspan(input_count_))
    copy(home_, output.address, site(), output.buffer->data, output.bytes);
  return site().queue.fault(true);
}

}  // namespace kfuse::runtime
