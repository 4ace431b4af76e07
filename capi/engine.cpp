// The C ABI for configs, engines and contexts.

#include "capi/structs.hpp"

using namespace kfuse;
using namespace kfuse::capi;

namespace {

constexpr Mirror<FusionConfig, kfuse_config> c_config{"the config"};
constexpr Mirror<FusionStatsSnapshot, kfuse_stats> c_stats{"the stats"};

/// The contexts that this thread has entered, as a list that needs no destructor.
struct Entered {
  Context::Scope scope;
  Entered* outer;
};
thread_local Entered* entered = nullptr;

}  // namespace

kfuse_status kfuse_config_default(kfuse_config* config, size_t size) {
  return guard(__func__, [&] { c_config.write_default(config, size); });
}

kfuse_status kfuse_config_fixed_limits(kfuse_config* config, size_t size) {
  return guard(__func__, [&] {
    c_config.write_default(config, size);
    c_config.write(config, FusionConfig::fixed_limits());
  });
}

kfuse_status kfuse_config_from_json(const char* json, kfuse_config* config) {
  return guard(__func__,
               [&] { c_config.write(config, FusionConfig::from_json(&given(json, "the JSON"))); });
}

kfuse_status kfuse_config_to_json(const kfuse_config* config, char** json) {
  return produce(__func__, json, [&] { return copy_of(c_config.read(config).to_json()); });
}

kfuse_status kfuse_engine_create(const kfuse_config* config, const kfuse_engine_options* options,
                                 kfuse_engine** engine) {
  return produce(__func__, engine, [&] {
    return new kfuse_engine{
        Engine(config != nullptr ? c_config.read(config) : FusionConfig{}, options_from(options))};
  });
}

void kfuse_engine_free(kfuse_engine* engine) { delete engine; }

kfuse_status kfuse_engine_config(const kfuse_engine* engine, kfuse_config* config) {
  return guard(__func__, [&] { c_config.write(config, from(engine).config()); });
}

kfuse_status kfuse_engine_set_config(const kfuse_engine* engine, const kfuse_config* config) {
  return guard(__func__, [&] { from(engine).set_config(c_config.read(config)); });
}

kfuse_status kfuse_engine_stats(const kfuse_engine* engine, kfuse_stats* stats) {
  return guard(__func__, [&] { c_stats.write(stats, from(engine).stats()); });
}

kfuse_status kfuse_stats_subtract(const kfuse_stats* after, const kfuse_stats* before,
                                  kfuse_stats* difference) {
  return guard(__func__,
               [&] { c_stats.write(difference, c_stats.read(after) - c_stats.read(before)); });
}

kfuse_status kfuse_engine_reset_stats(const kfuse_engine* engine) {
  return guard(__func__, [&] { from(engine).reset_stats(); });
}

kfuse_status kfuse_engine_trim(const kfuse_engine* engine) {
  return guard(__func__, [&] { from(engine).trim(); });
}

kfuse_status kfuse_context_create(const kfuse_engine* engine, kfuse_device device, void* stream,
                                  kfuse_context** context) {
  return produce(__func__, context, [&] {
    return new kfuse_context{from(engine).make_context(from(device), stream)};
  });
}

void kfuse_context_free(kfuse_context* context) { delete context; }

kfuse_status kfuse_context_enter(const kfuse_context* context) {
  return guard(__func__, [&] {
    entered = new Entered{Context::Scope(given(context, "the context").value), entered};
  });
}

kfuse_status kfuse_context_leave() {
  return guard(__func__, [] {
    if (entered == nullptr)
      ir::fail(ErrorCode::invalid_argument, "this thread has entered no context");
    delete std::exchange(entered, entered->outer);
  });
}
