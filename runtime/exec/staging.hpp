#pragma once

#include "fusion/plan.hpp"
#include "runtime/exec/bound_graph.hpp"
#include "runtime/system/spare_queues.hpp"

namespace kfuse::runtime {

/// Lets one step run in another device's memory. While it lives, the graph's addresses for the
/// step's inputs and outputs are of memory there.
class Staging {
 public:
  /// Copies the inputs. The outputs must have their memory at home already.
  Staging(SpareQueues& queues, const Site& home, Device device, BoundGraph& bound,
          const fusion::Step& step);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  [[nodiscard]] Site site() const { return there_.site(); }
  /// Brings the outputs back, and word of any bad index.
  [[nodiscard]] ir::IndexFault copy_back();

 private:
  struct Mirror {
    ir::NodeId id;
    std::shared_ptr<jit::Buffer> buffer;
    std::byte* address;  ///< Of element 0: at home, once the graph has the other.
    std::size_t bytes;
    const std::shared_ptr<jit::Buffer>* block = nullptr;
  };

  void copy(const Site& to, std::byte* destination, const Site& from, const std::byte* source,
            std::size_t bytes);

  SpareQueues& queues_;
  Site home_;
  BoundGraph& bound_;
  SpareQueues::Lease there_;
  std::vector<Mirror> mirrors_;  // The inputs, and then the outputs.
  std::size_t input_count_ = 0;
};

}  // namespace kfuse::runtime
