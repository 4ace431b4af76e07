#pragma once

// Cuts a pipeline into blocks that do not depend on each other. Its links are row-major, so it
// looks for their leading axes in every stage's domain: for attention the batch, the heads and the
// queries. A block has one position of the outer axes, and a range of the last.

#include "jit/backend.hpp"
#include "jit/blocks.hpp"

#include <optional>

namespace kfuse::jit {

struct Stage {
  const ir::Kernel* kernel;
  const ir::Arguments* arguments;
};

struct Cut {
  /// In one stage: the dimension that an axis is, or is a part of, and how far one step goes there.
  struct Along {
    std::size_t dimension;
    std::int64_t step;
  };
  struct SharedAxis {
    std::int64_t extent;
    std::vector<Along> stages;
  };

  std::vector<SharedAxis> axes;  ///< None if the one block is the whole.
  Blocks last;                   ///< Of the last of them.
  std::int64_t count = 1;

  /// Each block of the axes so far then has one position of them.
  void add(SharedAxis axis, Blocks blocks);
  /// Of the largest block.
  [[nodiscard]] std::int64_t bytes_of(const Link& link) const;
  /// Gives a copy of a stage's arguments the extents and the bases of one block.
  void aim(std::size_t stage, const ir::Arguments& whole, std::int64_t block,
           ir::Arguments& part) const;
};

/// Takes the shared axes off the stages' domains, from the outermost in.
class Peeler {
 public:
  Peeler(std::vector<Stage> stages, std::span<const Link> links);

  /// Nothing can be peeled after it has failed.
  std::optional<Cut::SharedAxis> peel();
  /// For one position of the axes so far.
  [[nodiscard]] std::int64_t temporary_bytes() const;
  /// What the products read again at each position of the axis that has just been peeled.
  [[nodiscard]] std::int64_t shared_bytes(const Cut::SharedAxis& axis) const;

 private:
  [[nodiscard]] const ir::IndexMap& map_of(ir::Use use) const {
    return stages_[use.stage].arguments->maps[use.access];
  }
  [[nodiscard]] const ir::Access& kind_of(ir::Use use) const {
    return stages_[use.stage].kernel->accesses[use.access];
  }
  [[nodiscard]] std::int64_t slab(const Link& link) const { return link.bytes / slabs_; }
  /// The parallel dimension that runs through the whole of what is left of the link.
  [[nodiscard]] std::size_t outermost(const Link& link, ir::Use use) const;
  /// `along` is the dimension that has just been peeled.
  [[nodiscard]] bool stays_inside(const Link& link, ir::Use use, std::size_t along) const;

  std::vector<Stage> stages_;
  std::span<const Link> links_;
  std::vector<std::vector<ir::Dimension>> left_;
  std::int64_t slabs_ = 1;
};

}  // namespace kfuse::jit
