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
  scratch_ = memory.allocate_scratch(
      static_cast<std::size_t>(std::max(workers_ * worker_bytes_, cache_line)));
  for (int worker = 0; worker < workers_; ++worker) {
    for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
      Part& part = parts_.emplace_back(Part{stages_[stage]->arguments()});
      aim(part, stage, worker, 0);
      part.runner =
          stages_[stage]->runner().for_parts(part.arguments, cut_.count > 1 ? alone_ : threads);
      threads_used_ = std::max(threads_used_, part.runner->load(stages_[stage]->code()));
    }
  }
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
  return old.start == nullptr && old.bytes == link.bytes && !stage.kernel().products &&
         old.uses.back().stage == store.stage && std::ranges::all_of(old.uses, is_harmless);
}

void CpuPipeline::lay_out_temporaries() {
  offsets_.resize(links_.size());
  std::vector<bool> is_taken(links_.size());
  for (std::size_t i = 0; i < links_.size(); ++i) {
    if (links_[i].start != nullptr) continue;
    std::size_t old = 0;
    while (old < i && (is_taken[old] || !can_overwrite(links_[old], links_[i]))) ++old;
    if (old < i) {
      offsets_[i] = offsets_[old];
      is_taken[old] = true;
    } else {
      offsets_[i] = worker_bytes_;
      worker_bytes_ += round_up(cut_.bytes_of(links_[i]), cache_line);
    }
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
      part.arguments.maps[use.access].base = whole.maps[use.access].base + offsets_[i] +
                                             address_of(scratch_->data) + worker * worker_bytes_;
      part.has_moved[use.access] = true;
    }
  }
}

void CpuPipeline::report_shape(LaunchRecord& record) const {
  stages_[0]->report_shape(record);
  record.threads = threads_used_;
}

void CpuPipeline::run(ir::IndexFault& fault, bool (*is_interrupted)()) {
  if (cut_.count == 1) {
    for (const Part& part : parts_) part.runner->run(fault, is_interrupted);
    return;
  }
  share_out(threads_, workers_, cut_.count, work_, is_interrupted, [&](int worker, Tiles& blocks) {
    blocks.take([&](std::int64_t block) {
      for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
        Part& part = parts_[static_cast<std::size_t>(worker) * stages_.size() + stage];
        aim(part, stage, worker, block);
        part.runner->next_part(part.has_moved);
        part.runner->run(fault, nullptr);
      }
    });
  });
}

}  // namespace kfuse::jit::cpu
