#pragma once

// What must be true of a call for an executable to serve it, and the way from that to one.

#include "runtime/program/executable.hpp"
#include "runtime/program/module.hpp"

#include <bit>
#include <cstring>

namespace kfuse::runtime {

/// How an argument lies in memory.
struct ArgumentLayout {
  const Shape& shape;
  const Strides& strides;
  const void* data;
};

/// Of one call, whose arguments are the inputs and then the constants. Each `layout_of` takes an
/// argument's position, and gives its ArgumentLayout.
class Guards {
 public:
  Guards(const Module& module, ContextState& context, std::span<const Size> sizes,
         bool has_destinations)
      : module_(module),
        context_(context),
        sizes_(sizes),
        has_destinations_(has_destinations),
        alignments_{context.backend.alignment(false), context.backend.alignment(true)} {}

  [[nodiscard]] std::size_t count() const {
    return module_.function.inputs.size() + module_.constants.size();
  }
  [[nodiscard]] bool is_written(std::size_t i) const {
    return module_.function.writes_anywhere ||
           (i < module_.function.inputs.size() && module_.function.is_written[i]);
  }

  /// It leaves out the constants, which are many and hardly ever move.
  [[nodiscard]] std::uint64_t hash(const auto& layout_of) const {
    std::uint64_t sum = 0;
    for_each(module_.function.inputs.size(), layout_of,
             [&](std::uint64_t word) { sum = (std::rotl(sum, 23) ^ word) * 0x9e3779b97f4a7c15; });
    return sum;
  }

  [[nodiscard]] std::string key(const auto& layout_of) const {
    std::string bytes;
    for_each(count(), layout_of, [&](std::uint64_t word) {
      bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
    });
    return bytes;
  }

  [[nodiscard]] bool are_those_of(const Executable& executable, const auto& layout_of) const {
    const std::string_view known = executable.guards;
    std::size_t at = 0;
    std::uint64_t differences = 0;
    for_each(count(), layout_of, [&](std::uint64_t word) {
      std::uint64_t expected = ~word;
      if (at < known.size()) std::memcpy(&expected, &known[at], sizeof word);
      differences |= expected ^ word;
      at += sizeof word;
    });
    return differences == 0;
  }

  /// Whether a destination lies as the traced one did.
  [[nodiscard]] bool can_deliver(const Trace::Window& traced, const ArgumentLayout& made) const {
    return made.strides == traced.strides && misalignment(made.data, true) == 0;
  }

  /// A trace takes no other argument to share the memory of one that it writes. `written` is
  /// working space.
  [[nodiscard]] bool are_written_apart(ir::RegionSet& written, const auto& region_of) const {
    written.clear();
    for (std::uint32_t i = 0; i < count(); ++i) {
      if (is_written(i)) written.add(region_of(i), i);
    }
    if (written.empty()) return true;
    written.sort();
    bool are_apart = true;
    for (std::size_t i = 0; i < count(); ++i) {
      written.for_each_overlap(
          region_of(i), [&](const ir::Region&, std::uint32_t other) { are_apart &= other == i; });
    }
    return are_apart;
  }

  /// The context's latest executable with a hash like this one. It may have other guards.
  [[nodiscard]] std::shared_ptr<Executable> find_recent(std::uint64_t hash) const {
    const std::lock_guard lock(context_.mutex);
    return context_.recent_executables.empty() ? nullptr
                                               : context_.recent_executables[place(hash)].lock();
  }

  void remember(std::uint64_t hash, const std::shared_ptr<Executable>& executable) const {
    const std::lock_guard lock(context_.mutex);
    context_.recent_executables.resize(recent_count);
    context_.recent_executables[place(hash)] = executable;
  }

 private:
  static constexpr std::size_t recent_count = 512;

  static std::size_t place(std::uint64_t hash) { return (hash >> 32) % recent_count; }

  [[nodiscard]] std::uint64_t misalignment(const void* data, bool is_stored) const {
    return reinterpret_cast<std::uintptr_t>(data) & (alignments_[is_stored ? 1 : 0] - 1);
  }

  /// All that an executable depends on, as words.
  void for_each(std::size_t arguments, const auto& layout_of, const auto& visit) const {
    visit(module_.id);
    visit(reinterpret_cast<std::uintptr_t>(&context_));
    visit(2 * context_.engine.config_version() + (has_destinations_ ? 1 : 0));
    for (const Size& size : sizes_) visit(static_cast<std::uint64_t>(size.example()));
    for (std::size_t i = 0; i < arguments; ++i) {
      const ArgumentLayout layout = layout_of(i);
      for (const std::int64_t extent : layout.shape) visit(static_cast<std::uint64_t>(extent));
      for (const std::int64_t stride : layout.strides) visit(static_cast<std::uint64_t>(stride));
      visit(misalignment(layout.data, is_written(i)));
    }
  }

  const Module& module_;
  ContextState& context_;
  std::span<const Size> sizes_;
  bool has_destinations_;
  std::array<std::size_t, 2> alignments_;  // For reading, and for writing.
};

}  // namespace kfuse::runtime
