// What a warm launch on a GPU costs the host, counted in calls of the driver.

#include "jit/cuda/driver/users.hpp"
#include "tests/support/streams.hpp"

#include <set>

namespace kfuse::test {
namespace {

/// The calls that a step makes for each launch, besides the launch, once it has run twice.
double other_calls(stand_in::Controls& driver, const std::function<void()>& step) {
  step();
  step();
  const stand_in::Census before = driver.census();
  for (int i = 0; i < 10; ++i) step();
  const stand_in::Census after = driver.census();
  return static_cast<double>(after.calls - before.calls) /
             static_cast<double>(after.launches - before.launches) -
         1;
}

TEST_F(OnTheStandIn, AWarmLaunchMakesAtMostTwoOtherCalls) {
  CachingAllocator allocator;
  for (const EngineOptions& options : {allocator.options(), EngineOptions{}}) {
    const Engine warm = make_engine(Machine::cuda, {}, options);
    const OnAStream on(warm);
    auto* memory = reinterpret_cast<float*>(on.host.allocate(1 << 20));
    // As on any thread that uses the runtime API.
    on.host.gpu.driver.context_push(on.host.gpu.context());
    on([&] {
      std::int64_t offset = 0;
      const auto borrowed = [&] { return warm.borrow(memory + (offset += 256), {4, 64}); };
      const Tensor weights = warm.tensor(std::vector<float>(64));
      EXPECT_LE(other_calls(*driver, [&] { warm.eval(softmax(borrowed() * weights)); }), 2);
      EXPECT_LE(other_calls(*driver, [&] { warm.eval_into(borrowed(), borrowed() + borrowed()); }),
                2);
      EXPECT_LE(other_calls(*driver, [&] { warm.eval(sum(softmax(borrowed()), 0)); }), 2);
      EXPECT_LE(other_calls(*driver, [&] { warm.eval(sum(warm.borrow(memory, {40'000}))); }), 2);
      warm.synchronize();
    });
    void* popped = nullptr;
    on.host.gpu.driver.context_pop(&popped);
    on.host.free(memory);
  }
}

TEST_F(OnTheStandIn, ALargeBlockIsReusedWithoutTheDriverAndMakesWayForAnother) {
  const Engine pooled = make_engine(Machine::cuda);
  const std::vector<std::uint8_t> bytes(20 << 20);
  const auto make = [&](std::int64_t size) {
    return pooled.tensor(bytes.data(), DType::uint8, {size});
  };
  const void* first = make(10 << 20).memory().data;
  EXPECT_EQ(make(10 << 20).memory().data, first);
  const std::int64_t before = driver->census().allocations;
  const Tensor larger = make(20 << 20);
  EXPECT_EQ(driver->census().allocations, before);
}

TEST_F(OnTheGpu, TheHostsAllocatorHasTheContextCurrent) {
  const CudaHost host;
  int calls = 0;
  const auto check_context = [&] { calls += host.current_context() == host.gpu.context() ? 1 : 0; };
  const CudaAllocator allocator = {[&](std::size_t bytes, std::size_t, int, void*) {
                                     check_context();
                                     return host.allocate(bytes);
                                   },
                                   [&](void* memory, std::size_t, int, void*) {
                                     check_context();
                                     host.free(memory);
                                   }};
  const Engine lent = make_engine(Machine::cuda, {}, {.cuda = {.allocator = allocator}});
  EXPECT_THAT(numbers(lent.arange(2) * 2), ElementsAre(0, 2));
  EXPECT_EQ(calls, 2);
}

TEST(UsersByAddress, DoNotPileUpAndMatchAModelOfEachByte) {
  using namespace jit::cuda;
  const std::array streams = {std::make_shared<Stream>(), std::make_shared<Stream>()};
  UsersByAddress by_address;
  for (std::uintptr_t start = 0; start < 10'000; ++start) {
    by_address.update({start, start + 500}, start % 2 == 0 ? Use::write : Use::read, streams[0],
                      [&](Users& users) { users = {streams[0]}; });
    ASSERT_LE(by_address.size(), 2);
  }

  by_address.clear([](Users&) {});
  std::array<Users, 64> model{};
  std::mt19937 generator(1);
  for (int step = 0; step < 3000; ++step) {
    const std::uintptr_t begin = generator() % 56;
    const Range range{begin, begin + generator() % 9};
    const Use use = generator() % 2 == 0 ? Use::read : Use::write;
    const SharedStream& stream = streams[generator() % 2];
    const auto note = [&](Users& users, std::set<Stream*>& awaited) {
      awaited.insert(users.writer.get());
      use == Use::write ? void(users = {stream}) : users.readers.push_back(stream);
    };
    std::set<Stream*> expected;
    std::set<Stream*> awaited;
    for (Users& users : std::span(model).subspan(range.begin, range.end - range.begin)) {
      if (!users.writer)
        users = {stream, {}, use == Use::write ? Users::Write::once : Users::Write::unknown};
      if (!users.allow(use, stream)) note(users, expected);
    }
    by_address.update(range, use, stream, [&](Users& users) { note(users, awaited); });
    ASSERT_EQ(awaited, expected) << "step " << step;
  }
}

}  // namespace
}  // namespace kfuse::test
