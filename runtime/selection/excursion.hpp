#pragma once

#include "fusion/plan.hpp"
#include "runtime/workspace.hpp"

namespace kfuse::runtime {

/// Lets one step run in another device's memory. While it lives, the workspace's addresses for the
/// step's inputs and outputs are of memory there.
class Excursion {
 public:
  /// Copies the inputs. The outputs must have their memory at home already.
  Excursion(ContextState& home, Device device, Workspace& workspace, const fusion::Step& step);
  Excursion(const Excursion&) = delete;
  Excursion& operator=(const Excursion&) = delete;
  ~Excursion();

  /// A context on that device, which no one else uses meanwhile.
  [[nodiscard]] ContextState& site() const;
  /// Brings the outputs back, and word of any bad index.
  void come_home();

 private:
  struct Mirror {
    ir::NodeId id;
    std::shared_ptr<jit::Buffer> buffer;
    std::byte* address;  ///< Of element 0: at home, once the workspace has the other.
    std::size_t bytes;
  };

  ContextState& home_;
  Workspace& space_;
  Context site_;
  std::vector<Mirror> mirrors_;  // The inputs, and then the outputs.
  std::size_t input_count_ = 0;
};

}  // namespace kfuse::runtime
