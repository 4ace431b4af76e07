#include "jit/build_id.hpp"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

namespace kfuse::jit {
namespace {

std::string find_in(std::string_view notes, std::size_t alignment) {
  const auto aligned = [&](std::size_t offset) {
    return (offset + alignment - 1) / alignment * alignment;
  };
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const std::size_t start = aligned(sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note).starts_with("GNU"))
      return std::string(notes.substr(start, note.n_descsz));
    notes.remove_prefix(std::min(aligned(start + note.n_descsz), notes.size()));
  }
  return {};
}

int look_at(dl_phdr_info* binary, std::size_t /*size*/, void* result) {
  const std::span segments(binary->dlpi_phdr, binary->dlpi_phnum);
  const std::uintptr_t here = reinterpret_cast<std::uintptr_t>(&look_at) - binary->dlpi_addr;
  const auto is_ours = [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD && here - segment.p_vaddr < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, is_ours)) return 0;
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* notes = reinterpret_cast<const char*>(binary->dlpi_addr + segment.p_vaddr);
    *static_cast<std::string*>(result) +=
        find_in({notes, segment.p_memsz}, segment.p_align == 8 ? 8 : 4);
  }
  return 1;
}

}  // namespace

const std::string& build_id() {
  // It lives for ever, since an engine may be one of the host's statics.
  static const auto* const id = [] {
    auto* found = new std::string;
    dl_iterate_phdr(look_at, found);
    return found;
  }();
  return *id;
}

}  // namespace kfuse::jit
