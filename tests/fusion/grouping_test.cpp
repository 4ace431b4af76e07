#include "fusion/group/order.hpp"
#include "tests/support/support.hpp"

#include <numeric>

namespace kfuse::test {
namespace {

constexpr Tolerance rounding{8, 4};

Program chain_of(int ops) {
  return [ops](Inputs& i) {
    Tensor x = i.random({50});
    for (int op = 0; op < ops; ++op) x = x + op;
    return Tensors{x};
  };
}

TEST_P(OnEveryBackend, ViewsOfPendingValuesAreFoldedIntoOneKernel) {
  using View = Tensor (*)(Tensor);
  for (const View view : std::initializer_list<View>{
           [](Tensor x) { return reshape(std::move(x), {-1}); },
           [](Tensor x) { return reshape(std::move(x), {8, 3, 10}); },
           [](Tensor x) { return reshape(permute_dims(std::move(x), {1, 0, 2}), {6, 40}); },
           [](Tensor x) { return flip(slice(std::move(x), {{1, 3}, {}, {-2, 0, -3}}), 1); },
           [](Tensor x) { return broadcast_to(expand_dims(std::move(x), 1), {4, 2, 6, 10}); },
           [](Tensor x) { return squeeze(slice(std::move(x), {{}, {2, 3}}), 1); }}) {
    const auto program = [&](Inputs& i) {
      const Tensor x = i.random({4, 6, 10});
      return Tensors{view(x * i.random({6, 1})) + 1};
    };
    EXPECT_EQ(check(program, {}, true).kernel_launches, 1) << explain(program);
  }
}

TEST_P(OnEveryBackend, GroupNormThroughReshapesIsOneKernel) {
  const auto program = [](Inputs& i) {
    const Tensor groups = reshape(i.random({2, 12, 5, 7}), {2, 3, -1});
    const Tensor centred = groups - mean(groups, -1, keepdims);
    const Tensor unit = centred * rsqrt(mean(centred * centred, -1, keepdims) + 1e-5);
    return Tensors{silu(reshape(unit, {2, 12, 5, 7}) * i.random({12, 1, 1}))};
  };
  EXPECT_EQ(check(program, rounding).kernel_launches, 1) << explain(program);
}

TEST_P(OnEveryBackend, AnEmbeddingAndItsNormAreOneKernel) {
  const auto program = [](Inputs& i) {
    const Tensor table = i.random({11, 45}, DType::bfloat16);
    const Tensor x = take(table, i.values({3, -1, 0, 3}, DType::int32), 0) +
                     take(table, i.engine.arange(0, 4), 0);
    return Tensors{rms_norm(x), x};
  };
  EXPECT_EQ(check(program, {1}).kernel_launches, 1) << explain(program);
}

TEST_P(OnEveryBackend, ANormAndBothKindsOfRotaryEmbeddingAreOneKernel) {
  const auto halves = [](Inputs& i) {
    const Tensor x = i.random({3, 5, 48});
    const Tensor q = x * rsqrt(mean(x * x, -1, keepdims) + 1e-6);
    const Tensor turned = concat({-slice(q, {{}, {}, {24}}), slice(q, {{}, {}, {0, 24}})}, -1);
    const Tensor cosines = i.random({5, 48});
    return Tensors{q * cosines + turned * i.random({5, 48})};
  };
  EXPECT_EQ(check(halves, rounding).kernel_launches, 1) << explain(halves);
  const auto pairs = [](Inputs& i) {
    const Tensor x = reshape(i.random({5, 48}) * 2, {5, 24, 2});
    const Tensor turned = concat({-slice(x, {{}, {}, {1, 2}}), slice(x, {{}, {}, {0, 1}})}, -1);
    return Tensors{reshape(x + turned, {5, 48}) * i.random({48})};
  };
  EXPECT_EQ(check(pairs, {}, true).kernel_launches, 1) << explain(pairs);
}

TEST_F(OnTheHost, ResultsThatReadTheSameMemoryShareAKernel) {
  const auto siblings = [](Inputs& i) {
    const Tensor x = i.random({9, 40});
    return Tensors{x + 1, x * x, sum(x, 1), max(x, 1, keepdims)};
  };
  EXPECT_EQ(check(siblings, rounding).kernel_launches, 1) << explain(siblings);
  const auto strangers = [](Inputs& i) {
    const Tensor bias = i.random({40});
    const Tensor first = i.random({9, 40}) + bias;
    return Tensors{first, i.random({9, 40}) + bias};
  };
  EXPECT_EQ(check(strangers).kernel_launches, 2);
}

TEST_F(OnTheHost, MaxFusionOpsCutsAChain) {
  for (const auto& config :
       {FusionConfig::fixed_limits(), FusionConfig{}.with_max_fusion_ops(16)}) {
    engine.set_config(config);
    EXPECT_EQ(check(chain_of(16), {}, true).kernel_launches, 1);
    EXPECT_EQ(check(chain_of(40), {}, true).kernel_launches, 3);
    EXPECT_THAT(explain(chain_of(17)), HasSubstr("more than max_fusion_ops"));
  }
  engine.set_config({});
  EXPECT_EQ(check(chain_of(256), {}, true).kernel_launches, 1);
}

TEST_F(OnTheHost, AGroupBelowMinFusionOpsRunsOpByOp) {
  engine.set_config(FusionConfig{}.with_min_fusion_ops(4));
  const FusionStatsSnapshot small = check(chain_of(3));
  EXPECT_EQ(small.immediate_executions, 3);
  EXPECT_EQ(small.fusion_opportunities, 1);
  EXPECT_EQ(small.successful_fusions, 0);
  EXPECT_THAT(explain(chain_of(3)), HasSubstr("fewer than min_fusion_ops"));
  EXPECT_EQ(check(chain_of(4)).kernel_launches, 1);
}

TEST_F(OnTheHost, PastMaxPendingOpsTheOldestGroupsRun) {
  engine.set_config(FusionConfig{}.with_max_pending_ops(8));
  Tensors pairs;
  for (int i = 0; i < 4; ++i) pairs.push_back(in.values({1, 2}) * i + 1);
  EXPECT_EQ(engine.stats().kernel_launches, 0);
  const Tensor ninth = -in.values({1});
  EXPECT_EQ(engine.context().pending_ops(), 3);
  EXPECT_EQ(engine.stats().successful_fusions, 3);
  EXPECT_TRUE(pairs[2].is_evaluated());
  EXPECT_FALSE(pairs[3].is_evaluated());
  EXPECT_THAT(numbers(pairs[3]), ElementsAre(4, 7));
}

TEST_F(OnTheHost, EachBoundaryHasItsReason) {
  const auto expect_reason = [&](const char* reason, const Program& program) {
    EXPECT_THAT(explain(program), HasSubstr(reason));
    check(program, rounding);
  };
  expect_reason("the reduction is not over the axes",
                [](Inputs& i) { return Tensors{sum(softmax(i.random({5, 9})), 0)}; });
  expect_reason("the reshape cannot be written", [](Inputs& i) {
    return Tensors{reshape(i.random({2, 3}) * i.random({3}), {3, 2}) + 1};
  });
  expect_reason("a stored value does not have the shape", [](Inputs& i) {
    const Tensor v = i.random({9}) * 2;
    return Tensors{v, i.random({5, 9}) + v};
  });
  expect_reason("another step has to run between", [](Inputs& i) {
    const Tensor x = i.random({5, 9}) * 2;
    return Tensors{x + sum(concat(Tensors(5, x)), 0)};
  });
  expect_reason("a costly op would be repeated", [](Inputs& i) {
    return Tensors{i.random({300, 128}) * cos(i.engine.arange(0, 128))};
  });
  expect_reason("too much would be computed again", [](Inputs& i) {
    Tensor x = i.random({60});
    for (int pass = 0; pass < 10; ++pass) x = slice(x, {{1}}) - slice(x, {{0, -1}});
    return Tensors{x};
  });
}

TEST_F(OnTheHost, ALongConcatCopiesEachPieceOnce) {
  const auto program = [](Inputs& i) {
    Tensors pieces;
    for (int piece = 0; piece < 300; ++piece)
      pieces.push_back(i.random({3, 4 + piece % 3}, piece == 7 ? DType::int32 : DType::float32));
    return Tensors{concat(pieces, 1)};
  };
  const FusionStatsSnapshot stats = check(program);
  EXPECT_EQ(stats.kernel_launches, 300);
  EXPECT_EQ(stats.compilations, 2);
}

TEST_F(OnTheHost, CostlyPiecesOfAConcatAreComputedWhereTheyBelong) {
  const auto program = [](Inputs& i) {
    const Tensor angles = i.random({600, 1}) * i.random({130});
    return Tensors{concat({sin(angles), cos(angles), i.random({600, 3}, DType::int16)}, 1)};
  };
  const FusionStatsSnapshot stats = check(program, {8, 1});
  EXPECT_EQ(stats.kernel_launches, 3);
  EXPECT_THAT(engine.explain(program(in)), testing::Not(testing::HasSubstr("130], stored")));
}

TEST_P(OnEveryBackend, RollsAndUpdatesAlongOuterAxesChooseTheirRows) {
  check([](Inputs& i) {
    const Tensor x = i.random({5, 9, 150});
    const Tensor rolled = roll(roll(roll(x, 2, 0), -4, 1), 7, 2);
    return Tensors{slice_update(rolled, {{1, 3}, {2, 8}}, i.random({2, 6, 150})) * 2};
  });
}

TEST(Order, KeepsItsSequenceWhenOnePlaceIsCrowded) {
  constexpr fusion::Order::Item count = 500;
  fusion::Order order(count);
  std::vector<fusion::Order::Item> expected(count);
  std::iota(expected.begin(), expected.end(), 0);
  std::mt19937 dice(1);
  for (int move = 0; move < 3000; ++move) {
    const auto item = expected[1 + dice() % (count - 2)];
    std::erase(expected, item);
    const std::size_t place = move < 1000 ? 0 : move < 2000 ? count - 2 : dice() % (count - 1);
    const bool after = move % 2 == 0;
    after ? order.move_after(item, expected[place]) : order.move_before(item, expected[place]);
    expected.insert(expected.begin() + static_cast<std::ptrdiff_t>(place) + (after ? 1 : 0), item);
    for (std::size_t i = 1; i < count; ++i)
      ASSERT_LT(order.label(expected[i - 1]), order.label(expected[i]));
  }
}

TEST_F(OnTheHost, OpsThatLieFarApartAreNotFusedAndThePlanSaysSo) {
  engine.set_config(FusionConfig::fixed_limits().with_max_pending_ops(INT64_MAX));
  const Tensor first = in.values({1, 2}) + 1;
  Tensor x = first;
  for (int i = 0; i < 1000; ++i) x = x + 1;
  const Tensor last = x - first;
  EXPECT_THAT(engine.explain({last}), HasSubstr("too many ops lie between"));
  EXPECT_THAT(numbers(last), ElementsAre(1000, 1000));
}

}  // namespace
}  // namespace kfuse::test
