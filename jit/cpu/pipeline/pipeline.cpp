#include "jit/cpu/pipeline/pipeline.hpp"

#include "jit/cpu/sharing.hpp"

namespace kfuse::jit::cpu {

CpuPipeline::CpuPipeline(const Target& target, Memory& memory, Threads& threads,
                         std::span<Launch* const> loaded, std::vector<Link> links)
    : threads_(threads), links_(std::move(links)) {
  for (const Launch* launch : loaded) {
    stages_.push_back(static_cast<const CpuLaunch*>(launch));
    work_ += std::min(stages_.back()->runner().work(), INT64_MAX - work_);
  }
  workers_ = threads.count_for(work_ / work_per_thread, INT64_MAX);
  cut_ = choose_cut(stages_, links_, target, workers_);
  threads_used_ = workers_ = static_cast<int>(std::min<std::int64_t>(workers_, cut_.count));
  lay_out_temporaries();
  std::int64_t passed_on = 0;  // The most scratch memory of a stage that does not keep its own.
  std::vector<Runner::Needs> needs(stages_.size());
  for (int worker = 0; worker < workers_; ++worker) {
    for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
      Part& part = parts_.emplace_back(Part{stages_[stage]->arguments()});
      cut_.aim(stage, stages_[stage]->arguments(), 0, part.arguments);
      part.runner =
          stages_[stage]->runner().for_parts(part.arguments, cut_.count > 1 ? alone_ : threads);
      needs[stage] = part.runner->load(stages_[stage]->code());
    }
  }
  for (const Runner::Needs& each : needs) {
    threads_used_ = std::max(threads_used_, each.threads);
    if (!each.keeps_scratch) passed_on = std::max(passed_on, each.scratch_bytes);
  }
  const std::int64_t shared = take_room(passed_on);
  for (const Runner::Needs& each : needs)
    stage_offsets_.push_back(each.keeps_scratch ? take_room(each.scratch_bytes) : shared);
  scratch_ = memory.allocate_scratch(
      static_cast<std::size_t>(std::max(workers_ * worker_bytes_, cache_line)));
}

std::int64_t CpuPipeline::take_room(std::int64_t bytes) {
  return std::exchange(worker_bytes_, worker_bytes_ + round_up(bytes, cache_line));
}

/// Whether the stage that stores `link` is the last to load `old`, and only where it stores.
bool CpuPipeline::can_overwrite(const Link& old, const Link& link) const {
  const ir::Use store = link.uses[0];
  const CpuLaunch& stage = *stages_[store.stage];
  const ir::IndexMap& stored = stage.arguments().maps[store.access];
  const auto is_harmless = [&](ir::Use use) {
    if (use.stage != store.stage) return use.stage < store.stage;
    const ir::IndexMap& loaded = stage.arguments().maps[use.access];
    const ir::Access& kind = stage.kernel().accesses[use.access];
    return kind.op == ir::Op::load && kind.plain && !kind.per_row && loaded.base == stored.base &&
           std::ranges::equal(std::span(loaded.strides).first(stage.arguments().domain.size()),
                              std::span(stored.strides).first(stage.arguments().domain.size()));
  };
  return old.bytes == link.bytes && !stage.kernel().products &&
         old.uses.back().stage == store.stage && std::ranges::all_of(old.uses, is_harmless);
}

/// A link takes the place of the latest that is done with, since that is likeliest to be cached.
void CpuPipeline::lay_out_temporaries() {
  struct Place {
    std::int64_t offset;
    std::int64_t bytes;
    const Link* holder;
  };
  std::vector<Place> places;  // From the one that was taken last.
  for (const Link& link : links_) {
    const std::int64_t bytes = link.start == nullptr ? cut_.bytes_of(link) : 0;
    const auto is_free = [&](const Place& place) {
      return place.bytes >= bytes && (place.holder->uses.back().stage < link.uses[0].stage ||
                                      can_overwrite(*place.holder, link));
    };
    if (link.start != nullptr) {
      offsets_.push_back(0);
      continue;
    }
    const auto found = std::ranges::find_if(places, is_free);
    Place place = found == places.end() ? Place{take_room(bytes), bytes, &link} : *found;
    if (found != places.end()) places.erase(found);
    place.holder = &link;
    places.insert(places.begin(), place);
    offsets_.push_back(place.offset);
  }
}

void CpuPipeline::aim(Part& part, std::size_t stage, int worker, std::int64_t block) const {
  const ir::Arguments& whole = stages_[stage]->arguments();
  std::vector<ir::IndexMap>& maps = part.arguments.maps;
  part.old_bases.resize(maps.size());
  std::ranges::transform(maps, part.old_bases.begin(), &ir::IndexMap::base);
  cut_.aim(stage, whole, block, part.arguments);
  for (std::size_t access = 0; access < maps.size(); ++access)
    part.has_moved[access] = maps[access].base != part.old_bases[access];
  for (std::size_t i = 0; i < links_.size(); ++i) {
    for (const ir::Use use : links_[i].uses) {
      if (use.stage != stage || links_[i].start != nullptr) continue;
      part.arguments.maps[use.access].base =
          whole.maps[use.access].base + offsets_[i] + address_of(scratch_of(worker));
      part.has_moved[use.access] = true;
    }
  }
}

void CpuPipeline::report_shape(LaunchRecord& record) const {
  stages_[0]->report_shape(record);
  record.threads = threads_used_;
}

void CpuPipeline::run(ir::IndexFault& fault, bool (*is_interrupted)()) {
  const auto run_block = [&](int worker, std::int64_t block) {
    for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
      Part& part = parts_[static_cast<std::size_t>(worker) * stages_.size() + stage];
      aim(part, stage, worker, block);
      if (cut_.count > 1) part.runner->next_part(part.has_moved);
      part.runner->run(scratch_of(worker) + stage_offsets_[stage], fault,
                       cut_.count > 1 ? nullptr : is_interrupted);
    }
  };
  if (cut_.count == 1) return run_block(0, 0);
  share_out(threads_, workers_, cut_.count, work_, is_interrupted, [&](int worker, Tiles& blocks) {
    blocks.take([&](std::int64_t block) { run_block(worker, block); });
  });
}

}  // namespace kfuse::jit::cpu
