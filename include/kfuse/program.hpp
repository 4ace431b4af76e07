#pragma once

// A function that is captured once, and is then data: it runs on inputs of any size, prints, reads
// back, and can be differentiated and saved.

#include <kfuse/engine.hpp>
#include <kfuse/export.hpp>
#include <kfuse/interface.hpp>
#include <kfuse/ops.hpp>

#include <functional>
#include <future>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kfuse {

namespace runtime {
struct Module;
}

struct LoadOptions {
  /// Also read all the weights, and check them against the file's checksum.
  bool verify = false;
  /// By default, that of the engine's current context.
  std::optional<Device> device = std::nullopt;
  /// Any that it calls. They are found by their names.
  std::vector<ExternalOp> externals = {};
};

/// Immutable and thread-safe. Copies refer to the same program.
class KFUSE_API Program {
 public:
  using Tensors = std::vector<Tensor>;
  using Sizes = std::vector<Size>;
  /// Those of one run.
  struct Arguments {
    Tensors inputs;
    Sizes sizes = {};
  };

  /// Calls `function` once, on stand-ins with the examples' dtypes, shapes and devices, and notes
  /// the ops that it records. Nothing runs, and nothing is counted. Any other tensor that it uses
  /// becomes a constant of the program. It may write to its inputs with `eval_into`.
  ///
  /// A run throws if an extent that the function read as a plain number has changed, or if a
  /// constant has been the destination of an `eval_into` since.
  Program(const Engine& engine, const Tensors& examples,
          const std::function<Tensors(const Tensors&)>& function);
  /// For a function that also takes integers, such as a position in a sequence.
  Program(const Engine& engine, const Tensors& examples, const Sizes& example_sizes,
          const std::function<Tensors(const Tensors&, const Sizes&)>& function);
  Program(const Program&) = default;
  Program& operator=(const Program&) = default;
  ~Program() = default;

  /// Reads what `to_string` wrote. The constants go in the text's order, and external ops are found
  /// by their names.
  [[nodiscard]] static Program parse(const Engine& engine, std::string_view text,
                                     const Tensors& constants = {},
                                     const std::vector<ExternalOp>& externals = {});

  /// Writes the function, its interface and its constants, and no machine code. Any file that was
  /// there is replaced whole, or not at all.
  void save(const std::string& path) const;
  /// On the CPU the constants stay in the file, which is mapped. Replace it only by renaming.
  [[nodiscard]] static Program load(const Engine& engine, const std::string& path,
                                    const LoadOptions& options = {});
  /// The same for a file's bytes, which `from_bytes` copies.
  [[nodiscard]] std::string to_bytes() const;
  [[nodiscard]] static Program from_bytes(const Engine& engine, std::string_view bytes,
                                          const LoadOptions& options = {});

  [[nodiscard]] const Interface& interface() const;
  /// The same program with the names, axes, first values and notes of a changed `interface()`.
  [[nodiscard]] Program with_interface(const Interface& changed) const;

  [[nodiscard]] Engine engine() const;
  /// The tensors that it has closed over, in the order of its text.
  [[nodiscard]] Tensors constants() const;

  /// Records the ops on inputs with the examples' dtypes and numbers of axes, and gives the lazy
  /// results. `max_pending_ops` does not cut the program.
  [[nodiscard]] Tensors record(Tensors inputs, const Sizes& sizes = {}) const;
  /// The same, and evaluates the results together. For shapes, strides and sizes that it has seen
  /// before, it replays the launches and records nothing.
  [[nodiscard]] Tensors run(Tensors inputs, const Sizes& sizes = {}) const;

  /// Compiles all that runs like these will need, and runs nothing. A lazy input, such as one from
  /// `full`, takes no memory and stands for a contiguous one.
  void prepare(const std::vector<Arguments>& runs) const;
  /// The same on another thread. The program may be run meanwhile.
  [[nodiscard]] std::future<void> prepare_async(std::vector<Arguments> runs) const;

 private:
  friend struct runtime::Handles;
  explicit Program(std::shared_ptr<const runtime::Module> module) : module_(std::move(module)) {}

  std::shared_ptr<const runtime::Module> module_;
};

/// One line for each op.
KFUSE_API std::string to_string(const Program& program);
KFUSE_API std::ostream& operator<<(std::ostream& out, const Program& program);

// Gradients. `argnums` are positions among the inputs, and there is a gradient for each. The
// programs that these give run on any size, and can be differentiated again.

/// Takes the same arguments, and gives the gradients of the first result, which is one real number.
KFUSE_API Program grad(const Program& program, const std::vector<std::size_t>& argnums = {0});
/// Gives all the results, and then those gradients.
KFUSE_API Program value_and_grad(const Program& program,
                                 const std::vector<std::size_t>& argnums = {0});
/// After its inputs it takes a cotangent for each result, of that one's shape and dtype. It gives
/// the results, and then the gradients of the sum of each result times its cotangent.
KFUSE_API Program vjp(const Program& program, const std::vector<std::size_t>& argnums = {0});

}  // namespace kfuse
