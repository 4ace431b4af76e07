#include "jit/cuda/pipeline.hpp"

namespace kfuse::jit::cuda {
namespace {

// None of these has been measured on a card.
constexpr std::int64_t least_bytes_per_sm = 128 << 10;
// A block's temporary is so many times what all blocks read, such as attention's keys.
constexpr std::int64_t least_own_ratio = 2;
constexpr std::int64_t whole_tiles = 64;  // Of the library's.

std::string key_of(const StepLaunch& launch) {
  std::string key;
  launch.append_key(key);
  return key;
}

}  // namespace

CudaPipeline::CudaPipeline(CudaQueue& queue, std::span<Launch* const> loaded,
                           std::vector<Link> links, const FindCode& find_code)
    : queue_(queue), links_(std::move(links)) {
  for (Launch* launch : loaded)
    aimed_.push_back(stages_.emplace_back(static_cast<StepLaunch*>(launch))->arguments());
  choose_cut();
  for (const Link& link : links_) {
    offsets_.push_back(temporary_bytes_);
    if (link.start == nullptr)
      temporary_bytes_ +=
          static_cast<std::size_t>(round_up(cut_.bytes_of(link), lt::workspace_alignment));
  }
  for (std::int64_t block = 0; block < cut_.count; ++block) {
    for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
      aim(stage, block, nullptr);
      Part& part = *parts_.emplace_back(&find_part(stage));
      if (part.launch.code()) continue;
      part.launch.load(part.has_code_of_whole ? stages_[stage]->code()
                                              : find_code(stage, part.launch, part.arguments));
      part_bytes_ = std::max(part_bytes_, part.launch.scratch_bytes());
    }
  }
}

void CudaPipeline::choose_cut() {
  const Gpu& gpu = queue_.device.gpu;
  const std::int64_t room =
      std::max<std::int64_t>(gpu.l2_bytes / 2, gpu.properties.sm_count * least_bytes_per_sm);
  std::vector<Stage> kernels;
  kernels.reserve(stages_.size());
  for (const StepLaunch* stage : stages_)
    kernels.push_back({&stage->kernel(), &stage->arguments()});
  Peeler peeler(std::move(kernels), links_);
  while (peeler.temporary_bytes() > room) {
    std::optional<Cut::SharedAxis> axis = peeler.peel();
    if (!axis) return;
    const std::int64_t size =
        std::max(room, least_own_ratio * peeler.shared_bytes(*axis)) / peeler.temporary_bytes();
    const Blocks blocks = even_blocks(axis->extent, std::max<std::int64_t>(size, 1),
                                      size > whole_tiles ? whole_tiles : 1);
    cut_.add(std::move(*axis), blocks);
    if (size > 1) return;
  }
}

void CudaPipeline::aim(std::size_t stage, std::int64_t block, const std::byte* scratch) {
  const ir::Arguments& whole = stages_[stage]->arguments();
  cut_.aim(stage, whole, block, aimed_[stage]);
  for (std::size_t i = 0; i < links_.size(); ++i) {
    for (const ir::Use use : links_[i].uses) {
      if (use.stage != stage || links_[i].start != nullptr) continue;
      aimed_[stage].maps[use.access].base = whole.maps[use.access].base +
                                            static_cast<std::int64_t>(offsets_[i]) +
                                            reinterpret_cast<std::intptr_t>(scratch);
    }
  }
}

Part& CudaPipeline::find_part(std::size_t stage) {
  StepLaunch& whole = *stages_[stage];
  const ir::Arguments& aimed = aimed_[stage];
  kind_.clear();
  for (const ir::Dimension& dimension : aimed.domain) kind_.push_back(dimension.extent);
  for (std::size_t i = 0; i < aimed.maps.size(); ++i)
    kind_.push_back(
        whole.kernel().accesses[i].op == ir::Op::index ? 0 : aimed.maps[i].base % vector_bytes);
  const auto found = std::ranges::find(whole.parts, kind_, &Part::kind);
  if (found != whole.parts.end()) return **found;
  const auto part = std::make_shared<Part>(queue_, kind_, aimed);
  for (std::size_t d = aimed.domain.size(); d-- > 0;) {
    if (aimed.domain[d].extent == 1 && !aimed.domain[d].reduced) part->arguments.drop(d);
  }
  part->launch.schedule(whole.kernel(), part->arguments);
  part->has_code_of_whole = key_of(part->launch) == key_of(whole);
  return *whole.parts.emplace_back(part);
}

void CudaPipeline::emit(std::byte* scratch, Sink& sink) {
  auto next = parts_.begin();
  for (std::int64_t block = 0; block < cut_.count; ++block) {
    for (std::size_t stage = 0; stage < stages_.size(); ++stage) {
      aim(stage, block, scratch);
      Part& part = **next++;
      for (std::size_t i = 0; i < part.arguments.maps.size(); ++i)
        part.arguments.maps[i].base = aimed_[stage].maps[i].base;
      part.launch.rebase();
      part.launch.emit(scratch + temporary_bytes_, sink);
    }
  }
}

void CudaPipeline::report_shape(LaunchRecord& record) const {
  for (const Part* part : std::span(parts_).first(stages_.size()))
    part->launch.report_shape(record);
}

void CudaPipeline::run(ir::IndexFault& /*fault*/, bool (* /*is_interrupted*/)()) {
  const std::shared_ptr<Buffer> scratch =
      scratch_bytes() > 0 ? queue_.allocate(scratch_bytes()) : nullptr;
  StreamSink sink(queue_);
  emit(scratch ? scratch->data : nullptr, sink);
}

}  // namespace kfuse::jit::cuda
