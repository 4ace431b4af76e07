#include "tests/support/c_api.hpp"
#include "tests/support/scoped.hpp"

#include <kfuse/experimental.h>
#include <kfuse/kfuse.h>

#include <fmt/format.h>

#include <thread>

namespace kfuse::test {
namespace {

TEST_F(CApi, ConvolutionsAndQuantisedProductsGiveTheirValues) {
  kfuse_tensor* x = floats({1, 10, 100}, {1, 1, 3});
  kfuse_tensor* w = floats({1, 2}, {1, 1, 2});
  const std::int64_t one = 1;
  const std::int64_t two = 2;
  EXPECT_THAT(
      values_of(make(kfuse_conv, x, w, floats({0.5}, {1}), nullptr, nullptr, &one, nullptr, 1)),
      testing::ElementsAre(21.5, 210.5, 100.5));
  EXPECT_THAT(
      values_of(make(kfuse_conv_transpose, x, w, nullptr, &two, &one, nullptr, nullptr, 1, &one)),
      testing::ElementsAre(2, 10, 20, 100, 200));
  std::array<kfuse_tensor*, 2> parts{};
  ASSERT_EQ(kfuse_quantize(floats({-8, 1, 2, 3}, {1, 4}), 4, 0, true, parts.data()), KFUSE_OK);
  made.insert(made.end(), parts.begin(), parts.end());
  EXPECT_THAT(values_of(make(kfuse_dequantize, parts[0], parts[1], nullptr, 4, false)),
              testing::ElementsAre(-8, 2, 1, 3));
  EXPECT_THAT(values_of(make(kfuse_quantized_matmul, floats({1, 10, 100, 0}, {4}), parts[0],
                             parts[1], parts[1], 4, true)),
              testing::ElementsAre(313));
}

TEST_F(CApi, EachKindOfOpGivesItsValues) {
  kfuse_tensor* x = floats({1, 2, 3, 4, 5, 6}, {2, 3});
  const std::array<std::int64_t, 2> axes = {1, 0};
  const std::array<std::int64_t, 2> tall = {3, 2};
  const std::array<kfuse_range, 2> window = {{{1, INT64_MAX, 1}, {INT64_MAX, INT64_MIN, -2}}};
  const std::array both = {x, x};
  const kfuse_tensor* order =
      make(kfuse_arange, engine, kfuse_operand_integer(1), kfuse_operand_integer(-1),
           kfuse_operand_integer(-1), KFUSE_INT32);
  const kfuse_tensor* flat =
      make(kfuse_full, engine, tall.data(), 1U, kfuse_operand_real(2), KFUSE_FLOAT32);
  const kfuse_tensor* large =
      make(kfuse_greater, kfuse_operand_tensor(x), kfuse_operand_integer(4));
  const kfuse_tensor* tops = make(kfuse_argmax, x, axes.data(), true);
  const double no_scale = 0;
  const std::vector<std::pair<const kfuse_tensor*, std::vector<float>>> cases = {
      {make(kfuse_negative, x), {-1, -2, -3, -4, -5, -6}},
      {make(kfuse_subtract, kfuse_operand_real(1), kfuse_operand_tensor(x)),
       {0, -1, -2, -3, -4, -5}},
      {make(kfuse_clip, x, kfuse_operand_none(), kfuse_operand_integer(2)), {1, 2, 2, 2, 2, 2}},
      {make(kfuse_where, large, kfuse_operand_tensor(x), kfuse_operand_bool(true)),
       {1, 1, 1, 1, 5, 6}},
      {make(kfuse_gelu, flat, KFUSE_APPROXIMATE_TANH), {1.9545977F, 1.9545977F, 1.9545977F}},
      {make(kfuse_sum, x, nullptr, KFUSE_ALL_AXES, false), {21}},
      {make(kfuse_min, x, nullptr, 0U, false), {1, 2, 3, 4, 5, 6}},
      {make(kfuse_var, x, axes.data(), 1U, false, 1.0), {1, 1}},
      {make(kfuse_argmin, x, nullptr, false), {0}},
      {make(kfuse_log_softmax, flat, 0), {-1.0986123F, -1.0986123F, -1.0986123F}},
      {make(kfuse_layer_norm, flat, nullptr, flat, 1.0), {2, 2, 2}},
      {make(kfuse_rms_norm, flat, flat, 0.0), {2, 2, 2}},
      {make(kfuse_flip, make(kfuse_reshape, x, tall.data(), 2U), axes.data(), 1U),
       {2, 1, 4, 3, 6, 5}},
      {make(kfuse_permute_dims, x, axes.data(), 2U), {1, 4, 2, 5, 3, 6}},
      {make(kfuse_broadcast_to,
            make(kfuse_squeeze, make(kfuse_expand_dims, order, 1), axes.data(), 1U), tall.data(),
            2U),
       {1, 0, 1, 0, 1, 0}},
      {make(kfuse_slice, x, window.data(), 2U), {6, 4}},
      {make(kfuse_slice_update, x, window.data(), 2U, kfuse_operand_integer(0)),
       {1, 2, 3, 0, 5, 0}},
      {make(kfuse_concat, both.data(), 2U, 1), {1, 2, 3, 1, 2, 3, 4, 5, 6, 4, 5, 6}},
      {make(kfuse_matrix_transpose, x), {1, 4, 2, 5, 3, 6}},
      {make(kfuse_stack, both.data(), 2U, -1), {1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6}},
      {make(kfuse_take, x, order, 0), {4, 5, 6, 1, 2, 3}},
      {make(kfuse_take_along_axis, x, tops, 1), {3, 6}},
      {make(kfuse_sliding_window, x, 2, 1, 1), {1, 2, 2, 3, 4, 5, 5, 6}},
      {make(kfuse_repeat, order, 2, 0), {1, 1, 0, 0}},
      {make(kfuse_tile, order, tall.data(), 1U), {1, 0, 1, 0, 1, 0}},
      {make(kfuse_roll, x, 1, 1), {3, 1, 2, 6, 4, 5}},
      {make(kfuse_pad, order, axes.data(), tall.data(), 1U, KFUSE_PAD_CONSTANT,
            kfuse_operand_integer(7)),
       {7, 1, 0, 7, 7, 7}},
      {make(kfuse_cumulative_sum, x, 1, true), {6, 5, 3, 15, 11, 6}},
      {make(kfuse_cumulative_prod, x, 0, false), {1, 2, 3, 4, 10, 18}},
      {make(kfuse_matmul, order, x), {1, 2, 3}},
      {make(kfuse_attention, x, x, x, nullptr, true, &no_scale), {1, 2, 3, 2.5, 3.5, 4.5}},
      {make(kfuse_sort, x, 1, true), {3, 2, 1, 6, 5, 4}},
      {make(kfuse_argsort, order, 0, false), {1, 0}},
      {make(kfuse_scatter, x, tops, kfuse_operand_real(0), 1), {1, 2, 0, 4, 5, 0}},
      {make(kfuse_scatter_add, x, tops, kfuse_operand_real(1), 1), {1, 2, 4, 4, 5, 7}},
      {make(kfuse_index_put, x, order, kfuse_operand_tensor(x), 0), {4, 5, 6, 1, 2, 3}},
      {make(kfuse_index_add, x, order, kfuse_operand_tensor(x), 0), {5, 7, 9, 5, 7, 9}},
  };
  for (const auto& [tensor, expected] : cases)
    EXPECT_THAT(values_of(tensor), testing::Pointwise(testing::FloatEq(), expected));
}

TEST_F(CApi, BadArgumentsGiveAStatusAndANullResult) {
  kfuse_tensor* x = floats({1, 2}, {2});
  kfuse_tensor* out = x;
  const std::int64_t three = 3;
  float small = 0;
  EXPECT_TRUE(
      gives(kfuse_exp(nullptr, &out), KFUSE_INVALID_ARGUMENT, "kfuse_exp: a tensor is null"));
  EXPECT_EQ(out, nullptr);
  EXPECT_TRUE(gives(kfuse_exp(x, nullptr), KFUSE_INVALID_ARGUMENT, "result is null"));
  EXPECT_TRUE(gives(kfuse_add(kfuse_operand_tensor(x), kfuse_operand_none(), &out),
                    KFUSE_INVALID_ARGUMENT, "kind 0"));
  EXPECT_TRUE(gives(kfuse_reshape(x, &three, 1, &out), KFUSE_INVALID_SHAPE, "[3]"));
  EXPECT_TRUE(gives(kfuse_reshape(x, nullptr, 1, &out), KFUSE_INVALID_ARGUMENT, "null"));
  EXPECT_TRUE(gives(kfuse_reshape(x, &three, 9, &out), KFUSE_INVALID_SHAPE, "9 axes"));
  EXPECT_TRUE(gives(kfuse_softmax(x, 4, &out), KFUSE_INVALID_AXIS, "axis 4"));
  EXPECT_TRUE(gives(kfuse_astype(x, 262, &out), KFUSE_INVALID_DTYPE, "262"));
  EXPECT_TRUE(
      gives(kfuse_tensor_to_device(x, {7, 0}, &out), KFUSE_INVALID_ARGUMENT, "7 is no kind"));
  EXPECT_TRUE(gives(kfuse_tensor_read(x, &small, 4), KFUSE_INVALID_ARGUMENT, "takes 8 bytes"));
  EXPECT_TRUE(gives(kfuse_eval(engine, &x, SIZE_MAX), KFUSE_INVALID_ARGUMENT, "length"));
  EXPECT_TRUE(gives(kfuse_from_dlpack(engine, nullptr, &out), KFUSE_INVALID_ARGUMENT, "null"));
  EXPECT_TRUE(gives(kfuse_context_leave(), KFUSE_INVALID_ARGUMENT, "entered no context"));
  std::jthread([] {
    EXPECT_TRUE(gives(kfuse_synchronize(nullptr), KFUSE_INVALID_ARGUMENT, "engine is null"));
  }).join();
  EXPECT_THAT(kfuse_last_error(), HasSubstr("entered no context"));
}

TEST_F(CApi, AStructMustHaveItsOwnSize) {
  kfuse_config given{.struct_size = sizeof given};
  ASSERT_EQ(kfuse_config_from_json(R"({"enabled": false, "cache_max_bytes": 99})", &given),
            KFUSE_OK);
  ASSERT_EQ(kfuse_engine_set_config(engine, &given), KFUSE_OK);
  const std::string advice = fmt::format("sizeof, which is {}", sizeof given);
  for (const std::size_t size : {sizeof given - 8, sizeof given + 8}) {
    given.struct_size = size;
    EXPECT_TRUE(gives(kfuse_engine_set_config(engine, &given), KFUSE_INVALID_ARGUMENT, advice));
    EXPECT_TRUE(gives(kfuse_config_default(&given, size), KFUSE_INVALID_ARGUMENT, advice));
    EXPECT_EQ(given.cache_max_bytes, 99);
  }
  kfuse_config config{};
  EXPECT_TRUE(
      gives(kfuse_engine_config(engine, &config), KFUSE_INVALID_ARGUMENT, "struct_size is 0"));
  config.struct_size = sizeof config;
  ASSERT_EQ(kfuse_engine_config(engine, &config), KFUSE_OK);
  char* json = nullptr;
  ASSERT_EQ(kfuse_config_to_json(&config, &json), KFUSE_OK);
  EXPECT_EQ(json, FusionConfig::disabled().with_cache_bytes(99).to_json());
  kfuse_string_free(json);

  make(kfuse_exp, floats({1}, {1}));
  kfuse_stats stats{.struct_size = sizeof stats};
  ASSERT_EQ(kfuse_engine_stats(engine, &stats), KFUSE_OK);
  EXPECT_TRUE(stats.immediate_executions == 1 && stats.compilations == 1 &&
              stats.compile_nanoseconds > 1000 && stats.cache_bytes == 0);
}

TEST_F(CApi, TheDefaultAndTheFixedLimitsAreThoseOfCpp) {
  for (const auto& [fill, expected] :
       {std::pair(&kfuse_config_default, FusionConfig{}),
        {&kfuse_config_fixed_limits, FusionConfig::fixed_limits()}}) {
    kfuse_config config;
    char* json = nullptr;
    ASSERT_EQ(fill(&config, sizeof config), KFUSE_OK);
    ASSERT_EQ(kfuse_config_to_json(&config, &json), KFUSE_OK);
    EXPECT_EQ(json, expected.to_json());
    kfuse_string_free(json);
  }
}

TEST_F(CApi, StatsSubtract) {
  kfuse_stats before{sizeof before};
  kfuse_stats after{sizeof after};
  kfuse_tensor* x = floats({1, 2, 3}, {3});
  values_of(make(kfuse_negative, x));
  ASSERT_EQ(kfuse_engine_stats(engine, &before), KFUSE_OK);
  values_of(make(kfuse_square, x));
  ASSERT_EQ(kfuse_engine_stats(engine, &after), KFUSE_OK);
  EXPECT_TRUE(gives(kfuse_stats_subtract(&before, &after, &after), KFUSE_INVALID_ARGUMENT, "fell"));
  ASSERT_EQ(kfuse_stats_subtract(&after, &before, &after), KFUSE_OK);
  EXPECT_EQ(after.operations_recorded, 1);
  EXPECT_EQ(after.flops, 3);
  EXPECT_EQ(after.cache_entries, 2);
}

TEST_F(CApi, AnEvalIntoIsExplainedAndATensorPrinted) {
  const auto text_of = [](auto function, auto... args) {
    char* text = nullptr;
    EXPECT_EQ(function(args..., &text), KFUSE_OK) << kfuse_last_error();
    std::string copy = text;
    kfuse_string_free(text);
    return copy;
  };
  kfuse_tensor* x = floats({1, 2, 3, 4}, {2, 2});
  kfuse_tensor* y = make(kfuse_square, x);
  EXPECT_THAT(text_of(kfuse_explain_into, engine, &x, &y, 1U), HasSubstr("1 op in 1 kernel"));
  EXPECT_THAT(text_of(kfuse_explain_into_dot, engine, &x, &y, 1U), HasSubstr("digraph"));
  EXPECT_EQ(text_of(kfuse_tensor_to_string, x), "[[1. 2.]\n [3. 4.]]");
  ASSERT_EQ(kfuse_eval_into(engine, &x, &y, 1), KFUSE_OK);
  EXPECT_EQ(text_of(kfuse_tensor_to_string, x), "[[ 1.  4.]\n [ 9. 16.]]");
}

TEST_F(CApi, LabelsNest) {
  kfuse_profiler* profiler = nullptr;
  ASSERT_EQ(kfuse_profiler_create(engine, KFUSE_DEFAULT_MAX_RECORDS, &profiler), KFUSE_OK);
  kfuse_profiler_start(profiler);
  kfuse_tensor* x = floats({1, 2}, {2});
  EXPECT_EQ(kfuse_label_enter("outer"), KFUSE_OK);
  EXPECT_EQ(kfuse_label_enter("inner"), KFUSE_OK);
  EXPECT_TRUE(gives(kfuse_label_enter(""), KFUSE_INVALID_ARGUMENT, "name"));
  for (int depth = 2; depth > 0; --depth) {
    kfuse_tensor* y = make(kfuse_negative, x);
    EXPECT_EQ(kfuse_label_leave(), KFUSE_OK);
    kfuse_eval(engine, &y, 1);
  }
  EXPECT_TRUE(gives(kfuse_label_leave(), KFUSE_INVALID_ARGUMENT, "entered no label"));
  std::string seen;
  const auto note = [](void* text, const kfuse_launch_record* record) {
    if (record->kind == KFUSE_RECORD_KERNEL)
      *static_cast<std::string*>(text) += fmt::format("{}: {}; ", record->label, record->shapes);
  };
  kfuse_profiler_records(profiler, note, &seen);
  kfuse_profiler_free(profiler);
  EXPECT_EQ(seen, "outer/inner: [2] -> [2]; outer: [2] -> [2]; ");
}

TEST_F(CApi, TheHostLendsThreadsMemoryAndOps) {
  struct Host {
    int loops = 0;
    int live = 0;
    int released = 0;
    bool broken = true;
  } host;
  const kfuse_engine_options options{
      .struct_size = sizeof options,
      .threads = 3,
      .user = &host,
      .parallel_for =
          [](void* user, int32_t count, void (*body)(const void*, int32_t), const void* work) {
            ++static_cast<Host*>(user)->loops;
            while (count-- > 0) body(work, count);
          },
      .allocate =
          [](void* user, size_t bytes, size_t alignment) {
            ++static_cast<Host*>(user)->live;
            return operator new(bytes, std::align_val_t{alignment});
          },
      .deallocate =
          [](void* user, void* memory, size_t) {
            --static_cast<Host*>(user)->live;
            operator delete(memory, std::align_val_t{64});
          }};
  kfuse_engine_free(engine);
  ASSERT_EQ(kfuse_engine_create(nullptr, &options, &engine), KFUSE_OK);
  const auto release = [](void* user) { ++static_cast<Host*>(user)->released; };
  const auto last = [](void* user, const kfuse_external_call* call) -> const char* {
    const kfuse_view *in = call->inputs, *out = call->outputs;
    if (std::exchange(static_cast<Host*>(user)->broken, false)) return "not just now";
    *static_cast<float*>(out[0].data) = static_cast<float*>(in[0].data)[in[0].shape[0] - 1];
    return nullptr;
  };
  std::vector<float> memory(1 << 20, 3);
  const auto length = static_cast<std::int64_t>(memory.size());
  kfuse_tensor* x = make(kfuse_borrow, engine, memory.data(), KFUSE_FLOAT32, &length, nullptr, 1U,
                         false, +release, &host);
  const kfuse_external_op op{sizeof op, "last", last, nullptr, &host, release};
  const kfuse_external_input input{make(kfuse_square, x), KFUSE_LAYOUT_CONTIGUOUS};
  const kfuse_external_output output{nullptr, 0, KFUSE_FLOAT32};
  kfuse_tensor* y = make(kfuse_call, engine, &op, &input, 1U, &output, 1U);
  EXPECT_TRUE(gives(kfuse_eval(engine, &y, 1), KFUSE_CALLBACK_FAILED, "not just now"));
  EXPECT_THAT(values_of(y), ElementsAre(9));
  kfuse_tensor* doubled = make(kfuse_add, kfuse_operand_tensor(x), kfuse_operand_tensor(x));
  ASSERT_EQ(kfuse_eval_into(engine, &x, &doubled, 1), KFUSE_OK);
  EXPECT_EQ(memory.back(), 6);
  EXPECT_TRUE(host.loops > 0 && host.live > 0);
  for (kfuse_tensor*& tensor : made) kfuse_tensor_free(std::exchange(tensor, nullptr));
  EXPECT_TRUE(host.live == 0 && host.released == 2);
}

TEST_F(CApi, AContextKeepsItsOpsApart) {
  kfuse_context* context = nullptr;
  ASSERT_EQ(kfuse_context_create(engine, {KFUSE_CPU, 0}, nullptr, &context), KFUSE_OK);
  ASSERT_EQ(kfuse_context_enter(context), KFUSE_OK);
  kfuse_context_free(context);
  kfuse_tensor* y = make(kfuse_relu, floats({-1, 1}, {2}));
  ASSERT_EQ(kfuse_context_leave(), KFUSE_OK);
  ASSERT_EQ(kfuse_synchronize(engine), KFUSE_OK);
  char* plan = nullptr;
  ASSERT_EQ(kfuse_explain(engine, &y, 1, &plan), KFUSE_OK);
  EXPECT_THAT(plan, HasSubstr("1 op in 1 kernel"));
  kfuse_string_free(plan);
}

const char* negate_in_c(void* /*user*/, const kfuse_experimental_op_list* list) {
  const kfuse_experimental_op& last = list->ops[list->results[0]];
  if (list->op_count != 2 || last.operands[0] != 0) return "it takes one op at a time";
  const auto* from = static_cast<const float*>(list->inputs[0].data);
  std::transform(from, from + last.shape[0], static_cast<float*>(list->outputs[0].data),
                 std::negate());
  return nullptr;
}

TEST_F(CApi, AnExecutorIsChosenAndItsRunsAreKept) {
  int releases = 0;
  const char* op = "negative";
  const kfuse_experimental_executor executor = {
      .version = KFUSE_EXPERIMENTAL_OP_LIST_VERSION,
      .name = "mine",
      .ops = &op,
      .op_count = 1,
      .user = &releases,
      .run = negate_in_c,
      .memory = [](void*, int64_t* free, int64_t* total) { *free = *total = 1000; },
      .release = [](void* user) { ++*static_cast<int*>(user); }};
  ASSERT_EQ(kfuse_experimental_add_executor(engine, &executor), KFUSE_OK);
  EXPECT_TRUE(
      gives(kfuse_experimental_add_executor(engine, &executor), KFUSE_INVALID_ARGUMENT, "already"));
  EXPECT_EQ(releases, 1);
  const std::array devices = {"mine", "cpu"};
  const kfuse_device_watts watts = {"mine", 5};
  kfuse_selection_config config = {
      sizeof config, KFUSE_STRATEGY_PREFER, "mine", devices.data(), 2, &watts, 1};
  ASSERT_EQ(kfuse_engine_set_selection(engine, &config), KFUSE_OK) << kfuse_last_error();
  static std::vector<std::string> seen;
  seen.clear();
  kfuse_engine_selection(
      engine,
      [](void*, const kfuse_selection_config* c) {
        seen = {c->preferred, c->devices[1], c->watts[0].device};
      },
      nullptr);
  kfuse_engine_calibrate(
      engine, [](void*, const kfuse_device_score* s) { seen.emplace_back(s->device); }, nullptr);
  EXPECT_THAT(seen, ElementsAre("mine", "cpu", "mine", "cpu"));

  kfuse_tensor* y = make(kfuse_negative, floats({1, 2}, {2}));
  kfuse_workload_profile work{};
  kfuse_engine_workloads(
      engine, &y, 1,
      [](void* out, const kfuse_workload_profile* w) {
        *static_cast<kfuse_workload_profile*>(out) = *w;
      },
      &work);
  EXPECT_THAT(values_of(y), ElementsAre(-1, -2));
  const TemporaryFolder folder;
  const std::string path = folder.path / "times.json";
  const auto note = [](void*, const kfuse_performance_entry* e) { seen.emplace_back(e->device); };
  seen.clear();
  kfuse_database_save(engine, path.c_str());
  kfuse_database_clear(engine);
  kfuse_database_entries(engine, note, nullptr);
  kfuse_database_load(engine, path.c_str());
  for (const char* device : {"cpu", "mine", static_cast<const char*>(nullptr)})
    kfuse_database_find(engine, work.kernel_id, work.bytes, device, note, nullptr);
  EXPECT_THAT(seen, ElementsAre("mine", "mine"));

  kfuse_tensor* twice = make(kfuse_negative, make(kfuse_negative, y));
  EXPECT_TRUE(gives(kfuse_eval(engine, &twice, 1), KFUSE_CALLBACK_FAILED, "one op at a time"));
  config.strategy = 9;
  EXPECT_TRUE(gives(kfuse_engine_set_selection(engine, &config), KFUSE_INVALID_CONFIG, "9"));
  EXPECT_TRUE(
      gives(kfuse_engine_calibrate(engine, nullptr, nullptr), KFUSE_INVALID_ARGUMENT, "null"));
  for (kfuse_tensor* tensor : std::exchange(made, {})) kfuse_tensor_free(tensor);
  kfuse_engine_free(std::exchange(engine, nullptr));
  EXPECT_EQ(releases, 2);
}

}  // namespace
}  // namespace kfuse::test
