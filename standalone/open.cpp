// The functions that only the runtime for built programs has.

#include "capi/bridge.hpp"
#include "runtime/ship/built.hpp"

#include <kfuse/built.h>

using namespace kfuse;
using namespace kfuse::capi;

struct kfuse_built : jit::cpu::Built {};  // NOLINT(readability-identifier-naming)

kfuse_status kfuse_built_open(const kfuse_built* built, const char* path,
                              const kfuse_engine_options* options, kfuse_engine** engine,
                              kfuse_program** program) {
  return produce(__func__, program, [&] {
    result(engine) = nullptr;
    auto made = std::make_unique<kfuse_program>(runtime::open_built(
        given(built, "the built program"),
        path != nullptr ? std::optional<std::string>(path) : std::nullopt, options_from(options)));
    *engine = new kfuse_engine{made->value.engine()};
    return made.release();
  });
}

kfuse_status kfuse_built_target(const kfuse_built* built, const char** name) {
  return produce(__func__, name, [&] {
    // It is a literal.
    return runtime::choose_target(given(built, "the built program"))
        .name.data();  // NOLINT(*-data-usage)
  });
}
