#include "runtime/profiling/nvtx.hpp"

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

namespace kfuse::runtime::profiling {
namespace {

using Function = void (*)();

// Each module's count of functions, with an unused first one. Module 0 is unused too. A tool may
// refuse to attach unless it is given all of them.
constexpr std::array<unsigned, 7> module_sizes = {0, 16, 9, 15, 7, 16, 7};
constexpr std::size_t core_module = 1;
constexpr std::size_t range_push = 9;
constexpr std::size_t range_pop = 11;

struct Module {
  std::array<Function, 17> functions;
  std::array<Function*, 17> table;  ///< Null at both ends.
};
std::array<Module, module_sizes.size()> modules;

int function_table(unsigned module, Function*** table, unsigned* size) {
  if (module == 0 || module >= modules.size()) return 0;
  Module& found = modules[module];
  for (std::size_t i = 1; i < module_sizes[module]; ++i) found.table[i] = &found.functions[i];
  if (table != nullptr) *table = found.table.data();
  if (size != nullptr) *size = module_sizes[module];
  return 1;
}

const void* export_table(std::uint32_t id) {
  static constexpr struct {
    std::size_t struct_size;
    decltype(&function_table) get;
  } callbacks = {sizeof callbacks, function_table};
  static constexpr struct {
    std::size_t struct_size;
    std::uint32_t version;
    std::uint32_t reserved;
    void (*set_tool_version)(std::uint32_t);
  } version = {sizeof version, 3, 0, [](std::uint32_t) {}};
  if (id == 1) return &callbacks;
  return id == 3 ? &version : nullptr;
}

std::optional<Nvtx> attach(const std::filesystem::path& tool) {
  void* library = dlopen(tool.c_str(), RTLD_LAZY);
  if (library == nullptr) return std::nullopt;
  const auto initialize = reinterpret_cast<int (*)(decltype(&export_table))>(
      dlsym(library, "InitializeInjectionNvtx2"));
  auto& core = modules[core_module].functions;
  core = {};
  if (initialize == nullptr || initialize(export_table) == 0) return std::nullopt;
  if (core[range_push] == nullptr || core[range_pop] == nullptr) return std::nullopt;
  return Nvtx{reinterpret_cast<int (*)(const char*)>(core[range_push]),
              reinterpret_cast<int (*)()>(core[range_pop])};
}

}  // namespace

const Nvtx* Nvtx::load(const std::filesystem::path& tool) {
  if (tool.empty()) return nullptr;
  static auto* const mutex = new std::mutex;
  static auto* const loaded = new std::map<std::filesystem::path, std::optional<Nvtx>>;
  const std::lock_guard lock(*mutex);
  if (!loaded->contains(tool)) loaded->emplace(tool, attach(tool));
  const std::optional<Nvtx>& nvtx = loaded->at(tool);
  return nvtx ? &*nvtx : nullptr;
}

}  // namespace kfuse::runtime::profiling
