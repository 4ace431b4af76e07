// The C ABI for device selection and for a host's executors.

#include "capi/structs.hpp"

#include <kfuse/experimental.h>
#include <kfuse/experimental.hpp>

using namespace kfuse;
using namespace kfuse::capi;

namespace {

static_assert(KFUSE_STRATEGY_PREFER == static_cast<int>(Strategy::prefer));
static_assert(KFUSE_EXPERIMENTAL_OP_LIST_VERSION == experimental::op_list_version);

std::vector<std::string> names_from(const char* const* names, std::size_t count,
                                    std::string_view what) {
  std::vector<std::string> all;
  for (const char* name : list(names, count, what)) all.emplace_back(&given(name, "a name"));
  return all;
}

SelectionConfig read_config(const kfuse_selection_config* pointer) {
  const kfuse_selection_config c = sized_struct(pointer, "the config");
  if (c.strategy < KFUSE_STRATEGY_OFF || c.strategy > KFUSE_STRATEGY_PREFER)
    ir::fail(ErrorCode::invalid_config, "{} is no strategy", c.strategy);
  SelectionConfig config{static_cast<Strategy>(c.strategy),
                         c.preferred != nullptr ? c.preferred : "",
                         names_from(c.devices, c.device_count, "the list of devices")};
  for (const kfuse_device_watts& each : list(c.watts, c.watts_count, "the list of watts"))
    config.watts[&given(each.device, "a name")] = each.watts;
  return config;
}

void run_in_c(const kfuse_experimental_executor& executor, const experimental::OpList& work) {
  std::vector<kfuse_experimental_op> ops;
  ops.reserve(work.ops.size());
  for (const experimental::Op& op : work.ops) {
    ops.push_back({op.name, static_cast<kfuse_dtype>(op.dtype), op.shape.begin(), op.shape.size(),
                   op.operands.data(), op.operands.size(), op.axes.begin(), op.axes.size(),
                   op.starts.begin(), op.steps.begin(), op.real, op.integer});
  }
  std::vector<kfuse_view> views;
  for (const auto side : {work.inputs, work.outputs}) {
    for (const MemoryView& view : side) views.push_back(view_of(view));
  }
  const kfuse_experimental_op_list all = {ops.data(),          ops.size(),
                                          views.data(),        work.inputs.size(),
                                          work.results.data(), views.data() + work.inputs.size(),
                                          work.outputs.size()};
  if (const char* failure = executor.run(executor.user, &all)) throw std::runtime_error(failure);
}

}  // namespace

kfuse_status kfuse_engine_selection(const kfuse_engine* engine,
                                    void (*visit)(void*, const kfuse_selection_config*),
                                    void* user) {
  return guard(__func__, [&] {
    const SelectionConfig config = from(engine).selection();
    std::vector<const char*> devices(config.devices.size());
    std::ranges::transform(config.devices, devices.begin(), &std::string::c_str);
    std::vector<kfuse_device_watts> watts;
    watts.reserve(config.watts.size());
    for (const auto& [device, figure] : config.watts) watts.push_back({device.c_str(), figure});
    const kfuse_selection_config shown = {sizeof shown,
                                          static_cast<kfuse_strategy>(config.strategy),
                                          config.preferred.c_str(),
                                          devices.data(),
                                          devices.size(),
                                          watts.data(),
                                          watts.size()};
    given(visit, "the function for the config")(user, &shown);
  });
}

kfuse_status kfuse_engine_set_selection(const kfuse_engine* engine,
                                        const kfuse_selection_config* config) {
  return guard(__func__, [&] { from(engine).set_selection(read_config(config)); });
}

kfuse_status kfuse_engine_calibrate(const kfuse_engine* engine,
                                    void (*visit)(void*, const kfuse_device_score*), void* user) {
  return show(__func__, visit, user, [&] { return from(engine).calibrate(); });
}

kfuse_status kfuse_engine_workloads(const kfuse_engine* engine, kfuse_tensor* const* tensors,
                                    size_t count,
                                    void (*visit)(void*, const kfuse_workload_profile*),
                                    void* user) {
  return show(__func__, visit, user,
              [&] { return from(engine).workloads(tensors_from(tensors, count)); });
}

kfuse_status kfuse_database_entries(const kfuse_engine* engine, kfuse_performance_visitor visit,
                                    void* user) {
  return show(__func__, visit, user, [&] { return from(engine).performance_database().entries(); });
}

kfuse_status kfuse_database_find(const kfuse_engine* engine, uint64_t kernel_id, int64_t bytes,
                                 const char* device, kfuse_performance_visitor visit, void* user) {
  return show(__func__, visit, user, [&] {
    const PerformanceDatabase database = from(engine).performance_database();
    const WorkloadProfile workload{.kernel_id = kernel_id, .bytes = bytes};
    const auto entry = database.find(
        workload, device != nullptr ? device : database.best_device(workload).value_or(""));
    return entry ? std::vector{*entry} : std::vector<PerformanceEntry>{};
  });
}

kfuse_status kfuse_database_save(const kfuse_engine* engine, const char* path) {
  return guard(__func__,
               [&] { from(engine).performance_database().save(&given(path, "the path")); });
}

kfuse_status kfuse_database_load(const kfuse_engine* engine, const char* path) {
  return guard(__func__,
               [&] { from(engine).performance_database().load(&given(path, "the path")); });
}

kfuse_status kfuse_database_clear(const kfuse_engine* engine) {
  return guard(__func__, [&] { from(engine).performance_database().clear(); });
}

kfuse_status kfuse_experimental_add_executor(const kfuse_engine* engine,
                                             const kfuse_experimental_executor* executor) {
  return guard(__func__, [&] {
    // The rest of the struct may be laid out differently in another version.
    experimental::Executor made{.version = given(executor, "the executor").version};
    if (made.version != experimental::op_list_version) return add_executor(from(engine), made);
    const std::shared_ptr<const kfuse_experimental_executor> held(
        new kfuse_experimental_executor(*executor), [](const kfuse_experimental_executor* copy) {
          if (copy->release != nullptr) copy->release(copy->user);
          delete copy;
        });
    made.name = &given(held->name, "the executor's name");
    made.ops = names_from(held->ops, held->op_count, "the list of ops");
    for (const kfuse_dtype dtype : list(held->dtypes, held->dtype_count, "the list of dtypes"))
      made.dtypes.push_back(dtype_from(dtype));
    if (held->run != nullptr)
      made.run = [held](const experimental::OpList& work) { run_in_c(*held, work); };
    if (held->memory != nullptr) {
      made.memory = [held] {
        experimental::MemoryUse use;
        held->memory(held->user, &use.free_bytes, &use.total_bytes);
        return use;
      };
    }
    add_executor(from(engine), std::move(made));
  });
}
