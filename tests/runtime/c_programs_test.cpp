// The parts of the C ABI that have headers of their own.

#include "tests/support/c_api.hpp"

#include <kfuse/cuda.h>
#include <kfuse/program.h>

namespace kfuse::test {
namespace {

using CBody = std::function<void(kfuse_tensor* const*, const kfuse_size*, kfuse_tensor**)>;

kfuse_status call_body(void* body, kfuse_tensor* const* inputs, const kfuse_size* sizes,
                       kfuse_tensor** results) {
  (*static_cast<CBody*>(body))(inputs, sizes, results);
  return KFUSE_OK;
}

TEST_F(CApi, AProgramWritesACacheAtAPositionAndReplays) {
  const std::array inputs = {floats({0, 0, 0, 0}, {4}), floats({5}, {1})};
  CBody body = [&](kfuse_tensor* const* in, const kfuse_size* sizes, kfuse_tensor** results) {
    kfuse_size end{};
    ASSERT_EQ(kfuse_size_add(sizes[0], kfuse_size_of(1), &end), KFUSE_OK);
    const kfuse_sized_range slot{sizes[0], end, kfuse_size_of(1)};
    const kfuse_sized_range so_far{kfuse_size_of(0), end, kfuse_size_of(1)};
    kfuse_tensor* window = make(kfuse_sized_slice, in[0], &slot, 1U);
    kfuse_tensor* value = make(kfuse_add, kfuse_operand_tensor(in[1]),
                               kfuse_operand_tensor(make(kfuse_sized_scalar, engine, sizes[0])));
    ASSERT_EQ(kfuse_eval_into(engine, &window, &value, 1), KFUSE_OK) << kfuse_last_error();
    kfuse_sum(make(kfuse_sized_slice, in[0], &so_far, 1U), nullptr, KFUSE_ALL_AXES, false, results);
    results[1] = results[0];
    results[2] = in[1];
  };
  kfuse_size position = kfuse_size_of(0);
  kfuse_program* program = nullptr;
  ASSERT_EQ(
      kfuse_program_create(engine, inputs.data(), 2, &position, 1, 3, call_body, &body, &program),
      KFUSE_OK)
      << kfuse_last_error();
  std::array<kfuse_tensor*, 3> results{};
  std::vector<float> sums;
  for (const int at : {0, 0, 1, 2}) {
    position = kfuse_size_of(at);
    ASSERT_EQ(kfuse_program_run(program, inputs.data(), 2, &position, 1, results.data(), 3),
              KFUSE_OK)
        << kfuse_last_error();
    made.insert(made.end(), results.begin(), results.end());
    sums.push_back(values_of(results[1])[0]);
  }
  EXPECT_THAT(sums, ElementsAre(5, 5, 11, 18));
  EXPECT_THAT(values_of(results[2]), ElementsAre(5));
  EXPECT_THAT(values_of(inputs[0]), ElementsAre(5, 6, 7, 0));
  kfuse_stats stats{sizeof stats};
  kfuse_engine_stats(engine, &stats);
  EXPECT_EQ(stats.replays, 1U);
  EXPECT_TRUE(gives(kfuse_program_run(program, inputs.data(), 2, &position, 1, results.data(), 2),
                    KFUSE_INVALID_ARGUMENT, "has 3 results"));
  EXPECT_EQ(results[0], nullptr);
  kfuse_program_free(program);
}

TEST_F(CApi, AProgramIsDifferentiatedPreparedAndReadBack) {
  kfuse_external_op same{sizeof same, "same"};
  same.cpu = [](void* /*user*/, const kfuse_external_call* call) -> const char* {
    *static_cast<float*>(call->outputs[0].data) = *static_cast<float*>(call->inputs[0].data);
    return nullptr;
  };
  same.gradient = [](void* /*user*/, kfuse_tensor* const* /*inputs*/,
                     kfuse_tensor* const* /*outputs*/, kfuse_tensor* const* gradients,
                     kfuse_tensor** results) { return kfuse_negative(gradients[0], results); };
  CBody body = [&](kfuse_tensor* const* in, const kfuse_size* /*sizes*/, kfuse_tensor** results) {
    const kfuse_operand fixed = kfuse_operand_tensor(make(kfuse_stop_gradient, in[0]));
    kfuse_tensor* squares = make(kfuse_multiply, kfuse_operand_tensor(in[0]), fixed);
    const kfuse_external_input total{make(kfuse_sum, squares, nullptr, KFUSE_ALL_AXES, false)};
    const kfuse_external_output number{nullptr, 0, KFUSE_FLOAT32};
    kfuse_call(engine, &same, &total, 1, &number, 1, results);
  };
  const std::array inputs = {floats({1, 2}, {2}), floats({10}, {})};
  std::array<kfuse_program*, 5> programs{};
  auto& [loss, gradient, both, product, parsed] = programs;
  const std::size_t first = 0;
  ASSERT_EQ(kfuse_program_create(engine, inputs.data(), 1, nullptr, 0, 1, call_body, &body, &loss),
            KFUSE_OK);
  ASSERT_EQ(kfuse_program_grad(loss, &first, 1, &gradient), KFUSE_OK) << kfuse_last_error();
  ASSERT_EQ(kfuse_program_value_and_grad(loss, &first, 1, &both), KFUSE_OK);
  ASSERT_EQ(kfuse_program_vjp(loss, &first, 1, &product), KFUSE_OK);
  EXPECT_EQ(kfuse_program_prepare(gradient, inputs.data(), 1, nullptr, 0), KFUSE_OK);
  const auto last_result = [&](const kfuse_program* program, std::size_t taken, std::size_t given) {
    std::vector<kfuse_tensor*> results(given);
    EXPECT_EQ(kfuse_program_run(program, inputs.data(), taken, nullptr, 0, results.data(), given),
              KFUSE_OK);
    made.insert(made.end(), results.begin(), results.end());
    return values_of(results.back());
  };
  EXPECT_THAT(last_result(gradient, 1, 1), ElementsAre(-1, -2));
  EXPECT_THAT(last_result(both, 1, 2), ElementsAre(-1, -2));
  EXPECT_THAT(last_result(product, 2, 2), ElementsAre(-10, -20));
  ASSERT_EQ(kfuse_program_parse(engine, "program(%0: float32[1]) { %1 = square(%0) return %1 }",
                                nullptr, 0, &parsed),
            KFUSE_OK);
  EXPECT_THAT(last_result(parsed, 1, 1), ElementsAre(1, 4));
  for (const auto show : {kfuse_program_text, kfuse_program_explain}) {
    char* text = nullptr;
    ASSERT_EQ(show(parsed, &text), KFUSE_OK);
    EXPECT_THAT(text, HasSubstr("square"));
    kfuse_string_free(text);
  }
  std::ranges::for_each(programs, kfuse_program_free);
}

TEST_F(CApi, AProgramFollowsItsInputsExtents) {
  const auto count_up = [](void* /*user*/, const kfuse_external_call* call) -> const char* {
    auto* out = static_cast<float*>(call->outputs[0].data);
    for (int i = 0; i < call->outputs[0].shape[0]; ++i) out[i] = static_cast<float>(100 * i);
    return nullptr;
  };
  CBody body = [&](kfuse_tensor* const* in, const kfuse_size* /*sizes*/, kfuse_tensor** results) {
    const kfuse_size one = kfuse_size_of(1);
    std::array shape = {one, kfuse_size_of(2)};
    kfuse_size length{};
    kfuse_size last{};
    kfuse_extent(in[0], 0, &length);
    kfuse_size_divide(length, shape[1], shape.data());
    kfuse_size_subtract(length, one, &last);
    const kfuse_sized_range tail{last, length, one};
    const kfuse_external_op op{sizeof op, "count_up", count_up};
    const kfuse_sized_output output{&length, 1, KFUSE_FLOAT32};
    kfuse_sized_reshape(in[0], shape.data(), 2, &results[0]);
    kfuse_sized_slice_update(in[0], &tail, 1, kfuse_operand_real(-1), &results[1]);
    kfuse_sized_arange(engine, one, length, one, KFUSE_INT32, &results[2]);
    kfuse_sized_broadcast_to(
        make(kfuse_sized_full, engine, shape.data(), 1U, kfuse_operand_real(9), KFUSE_FLOAT32),
        shape.data(), 1, &results[3]);
    kfuse_sized_call(engine, &op, nullptr, 0, &output, 1, &results[4]);
  };
  kfuse_tensor* x = floats({1, 2}, {2});
  kfuse_program* program = nullptr;
  ASSERT_EQ(kfuse_program_create(engine, &x, 1, nullptr, 0, 5, call_body, &body, &program),
            KFUSE_OK)
      << kfuse_last_error();
  x = floats({1, 2, 3, 4}, {4});
  std::array<kfuse_tensor*, 5> results{};
  ASSERT_EQ(kfuse_program_record(program, &x, 1, nullptr, 0, results.data(), 5), KFUSE_OK)
      << kfuse_last_error();
  kfuse_program_free(program);
  made.insert(made.end(), results.begin(), results.end());
  EXPECT_THAT(
      values_of(make(kfuse_sum, results[0], std::array<std::int64_t, 1>{1}.data(), 1U, false)),
      ElementsAre(3, 7));
  EXPECT_THAT(values_of(results[1]), ElementsAre(1, 2, 3, -1));
  EXPECT_THAT(values_of(results[2]), ElementsAre(1, 2, 3));
  EXPECT_THAT(values_of(results[3]), ElementsAre(9, 9));
  EXPECT_THAT(values_of(results[4]), ElementsAre(0, 100, 200, 300));
}

TEST_F(CApi, AFailureInAProgramsFunctionKeepsItsStatusAndItsMessage) {
  const auto bad_axis = [](void*, kfuse_tensor* const* in, const kfuse_size*, kfuse_tensor** out) {
    kfuse_exp(in[0], &out[0]);
    return kfuse_softmax(in[0], 7, &out[1]);
  };
  kfuse_tensor* x = floats({1}, {1});
  kfuse_program* program = nullptr;
  EXPECT_TRUE(gives(kfuse_program_create(engine, &x, 1, nullptr, 0, 2, bad_axis, nullptr, &program),
                    KFUSE_INVALID_AXIS, "kfuse_softmax"));
  CBody nothing = [](auto...) {};
  EXPECT_TRUE(
      gives(kfuse_program_create(engine, &x, 1, nullptr, 0, 1, call_body, &nothing, &program),
            KFUSE_CALLBACK_FAILED, "null"));
  EXPECT_EQ(program, nullptr);
}

TEST_F(CApi, OccupancyAndLaunchesAreThoseOfTheCppApi) {
  kfuse_cuda_device device{sizeof device};
  ASSERT_EQ(kfuse_cuda_device_of("sm_90", &device), KFUSE_OK);
  const auto card = cuda::DeviceProperties::of("sm_90");
  EXPECT_EQ(device.name, card.name);
  const kfuse_cuda_resources kernel{64};
  kfuse_cuda_occupancy occupancy{sizeof occupancy};
  ASSERT_EQ(kfuse_cuda_analyze(&device, &kernel, 256, &occupancy), KFUSE_OK);
  EXPECT_EQ(occupancy.max_active_blocks, 4);
  EXPECT_EQ(occupancy.theoretical, 0.5);
  ASSERT_EQ(occupancy.limit_count, 1);
  EXPECT_EQ(occupancy.limits[0].factor, KFUSE_CUDA_FACTOR_REGISTERS);

  kfuse_cuda_heuristics heuristics;
  ASSERT_EQ(kfuse_cuda_heuristics_default(&heuristics, sizeof heuristics), KFUSE_OK);
  heuristics.max_block_size = 64;
  const kfuse_cuda_request request{sizeof request, nullptr, kernel, 1'000'000};
  kfuse_cuda_launch launch{};
  ASSERT_EQ(kfuse_cuda_optimize(&device, &heuristics, &request, &launch), KFUSE_OK);
  const cuda::LaunchConfig expected =
      cuda::LaunchOptimizer(card, {.max_block_size = 64}).optimize({"", {64}, 1'000'000});
  EXPECT_EQ(launch.block, expected.block);
  EXPECT_EQ(launch.grid, expected.grid);
  EXPECT_TRUE(gives(kfuse_cuda_device_of("sm_1", &device), KFUSE_INVALID_ARGUMENT, "sm_1"));
}

class CApiWithNvrtc : public CApi {
 protected:
  void SetUp() override { need_gpu(); }
};

TEST_F(CApiWithNvrtc, KernelsAreCompiledForACardThatIsNotThere) {
  kfuse_tensor* y = make(kfuse_softmax, floats({1, 2, 3, 4}, {2, 2}), -1);
  kfuse_cuda_device device{sizeof device};
  ASSERT_EQ(kfuse_cuda_device_of("sm_80", &device), KFUSE_OK);
  std::vector<std::string> seen;
  const auto note = [](void* user, const kfuse_cuda_kernel* kernel) {
    EXPECT_GT(kernel->resources.registers, 0);
    *static_cast<std::vector<std::string>*>(user) = {
        kernel->name, kernel->ptx, {static_cast<const char*>(kernel->cubin), kernel->cubin_bytes}};
  };
  ASSERT_EQ(kfuse_cuda_compile(&y, 1, &device, note, &seen), KFUSE_OK) << kfuse_last_error();
  EXPECT_THAT(seen, ElementsAre("softmax", testing::HasSubstr(".target sm_80"),
                                testing::StartsWith("\177ELF")));
  char* text = nullptr;
  ASSERT_EQ(kfuse_cuda_explain(&y, 1, &device, &text), KFUSE_OK);
  EXPECT_THAT(text, testing::HasSubstr("registers"));
  kfuse_string_free(text);
}

}  // namespace
}  // namespace kfuse::test
