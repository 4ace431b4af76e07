// Attaches to NVTX as Nsight does, through the real headers' types, and notes the ranges.

#if __has_include(<nvtx3/nvToolsExt.h>)

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <array>
#include <string>
#include <utility>

namespace {

thread_local std::string ranges;

int push(const char* name) {
  ranges += std::string("[") + name;
  return 0;
}

int pop() {
  ranges += ']';
  return 0;
}

}  // namespace

/// This thread's, each as "[name]".
extern "C" const char* kfuse_stand_in_ranges() { return ranges.c_str(); }

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {  // NOLINT
  const auto* version =
      static_cast<const NvtxExportTableVersionInfo*>(export_table(NVTX_ETID_VERSIONINFO));
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  if (version->struct_size != sizeof *version || version->version != NVTX_VERSION ||
      callbacks->struct_size != sizeof *callbacks)
    return 0;
  version->SetInjectionNvtxVersion(NVTX_VERSION);
  constexpr std::array<std::pair<NvtxCallbackModule, unsigned>, 6> modules = {
      {{NVTX_CB_MODULE_CUDA, NVTX_CBID_CUDA_SIZE},
       {NVTX_CB_MODULE_OPENCL, NVTX_CBID_OPENCL_SIZE},
       {NVTX_CB_MODULE_CUDART, NVTX_CBID_CUDART_SIZE},
       {NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_SIZE},
       {NVTX_CB_MODULE_SYNC, NVTX_CBID_SYNC_SIZE},
       {NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_SIZE}}};
  NvtxFunctionTable table = nullptr;
  for (const auto& [module, expected] : modules) {
    unsigned size = 0;
    if (callbacks->GetModuleFunctionTable(module, &table, &size) == 0 || size != expected) return 0;
    for (unsigned i = 1; i < size; ++i) *table[i] = nullptr;
  }
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}

#endif
