// Graphs and tensors far larger than usual.

#include "tests/support/support.hpp"

#include <pthread.h>

namespace kfuse::test {
namespace {

const FusionConfig unlimited = FusionConfig{}
                                   .with_max_pending_ops(INT64_MAX)
                                   .with_max_fusion_ops(256)
                                   .with_cache_size(INT64_MAX)
                                   .with_cache_bytes(INT64_MAX);

/// On a stack so small that anything which recurses over the graph would overflow it.
void on_a_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::size_t{1} << 20);
  const auto run = [](void* function) -> void* {
    EXPECT_NO_THROW((*static_cast<std::function<void()>*>(function))());
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

struct Chain {
  const char* name;
  int links;
  Tensor (*link)(const Tensor&);
  std::vector<double> result;  ///< From [[0, 1, 2], [3, 4, 5]].
};

const std::vector<double> unchanged = {0, 1, 2, 3, 4, 5};
const std::vector<Chain> chains = {
    {"AMillionOps",
     500'000,
     [](const Tensor& x) { return x + 3 - 2; },
     {500'000, 500'001, 500'002, 500'003, 500'004, 500'005}},
    {"Views", 100'000, [](const Tensor& x) { return permute_dims(flip(x, 0), {1, 0}); }, unchanged},
    {"Reshapes", 20'000, [](const Tensor& x) { return permute_dims(reshape(x, {3, 2}), {1, 0}); },
     unchanged},
    {"Casts", 100'000, [](const Tensor& x) { return astype(x, DType::int64); }, unchanged},
    {"OpsAndViews", 10'000, [](const Tensor& x) { return flip(-x, 1); }, unchanged},
    {"Reductions",
     5000,
     [](const Tensor& x) { return x - min(x, 1, keepdims); },
     {0, 1, 2, 0, 1, 2}},
    {"Diamonds",
     10'000,
     [](const Tensor& x) { return maximum(x, flip(x, 0)); },
     {3, 4, 5, 3, 4, 5}},
    {"Updates",
     3000,
     [](const Tensor& x) { return slice_update(x, {{}, {1, 2}}, 9); },
     {0, 9, 2, 3, 9, 5}},
    {"Concats", 2000,
     [](const Tensor& x) { return concat({slice(x, {{1, 2}}), slice(x, {{0, 1}})}); }, unchanged},
    {"ExternalOps", 50'000,
     [](const Tensor& x) {
       const auto copy = [](const ExternalCall& call) {
         std::copy_n(call.inputs[0].as<std::int64_t>(), 6, call.outputs[0].as<std::int64_t>());
       };
       const Engine engine = x.engine();
       return engine.call({"copy", copy}, {{x}}, {{{2, 3}, DType::int64}})[0];
     },
     unchanged}};

class LongChain : public testing::TestWithParam<Chain> {};
INSTANTIATE_TEST_SUITE_P(, LongChain, testing::ValuesIn(chains),
                         [](const auto& each) { return each.param.name; });

TEST_P(LongChain, IsDroppedAndEvaluatedWhateverTheLimits) {
  for (const FusionConfig& config : {FusionConfig{}, unlimited}) {
    on_a_small_stack([&] {
      const Engine engine = make_engine(Machine::host, config);
      const auto record = [&] {
        Tensor x = reshape(engine.arange(6) + 0, {2, 3});
        for (int i = 0; i < GetParam().links; ++i) x = GetParam().link(x);
        return x;
      };
      record();
      EXPECT_EQ(engine.context().pending_ops(), 0);
      EXPECT_EQ(numbers(record()), GetParam().result);
    });
  }
}

TEST(Scale, FiveThousandSeparateInputsAreSummed) {
  for (const FusionConfig& config : {FusionConfig{}, unlimited}) {
    const Engine engine = make_engine(Machine::host, config);
    Tensors inputs;
    for (int i = 1; i <= 5000; ++i) inputs.push_back(engine.tensor({i, -i}));
    Tensor total = inputs[0];
    for (const Tensor& input : std::span(inputs).subspan(1)) total = std::move(total) + input;
    EXPECT_THAT(numbers(total), ElementsAre(12'502'500, -12'502'500));
    EXPECT_THAT(numbers(sum(reshape(concat(inputs), {-1, 2}), 0)),
                ElementsAre(12'502'500, -12'502'500));
  }
}

TEST(Scale, ATensorHasOverTwoToThe31ElementsAndAViewAtItsFarEnd) {
  constexpr std::int64_t count = (std::int64_t{1} << 31) + 256;
  const Engine engine;
  Tensor x = astype(engine.arange(count) & 127, DType::uint8);
  engine.eval(x);
  const auto far_end = [&] { return slice(x, {{count - 3}}); };
  EXPECT_THAT(numbers(far_end() + 1), ElementsAre(126, 127, 128));
  engine.eval_into(far_end(), far_end() * engine.tensor<std::uint8_t>({1, 2, 1}));
  EXPECT_THAT(numbers(take(x, engine.tensor({count - 2, std::int64_t{-1}}))),
              ElementsAre(252, 127));
  EXPECT_EQ(sum(x).item<std::int64_t>(), count / 2 * 127 + 126);
  EXPECT_EQ(argmax(x).item<std::int64_t>(), count - 2);
  const Tensor rows = reshape(x, {-1, 128});
  EXPECT_THAT(numbers(slice(max(rows, 0), {{125}})), ElementsAre(125, 252, 127));
  EXPECT_THAT(numbers(slice(max(rows, 1), {{-2}})), ElementsAre(127, 252));
  EXPECT_THAT(numbers(slice(flip(x), {{{}, {}, count - 2}}) + 0), ElementsAre(127, 1));
}

}  // namespace
}  // namespace kfuse::test
