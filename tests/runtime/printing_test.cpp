// tests/python/ops_test.py compares many more texts with NumPy's own.

#include "tests/support/support.hpp"

#include <sstream>

namespace kfuse::test {
namespace {

TEST_P(OnEveryBackend, ATensorPrintsAsInNumPy) {
  const Tensor x = in.values({1, -2.5, 30, 4}, {2, 2}, DType::float32);
  std::ostringstream out;
  out << matrix_transpose(x * 2);
  EXPECT_EQ(out.str(), "[[ 2. 60.]\n [-5.  8.]]");
  EXPECT_EQ(to_string(in.values({0.1, inf}, DType::bfloat16)), "[0.1 inf]");
  EXPECT_EQ(to_string(in.values({7}, {}, DType::int8)), "7");
  EXPECT_EQ(to_string(engine.full({3, 0}, 1)), "[]");
}

TEST(Printing, ALargeTensorIsReadOnlyAtItsEnds) {
  CountingAllocator allocator;
  const Engine engine({}, allocator.options());
  EXPECT_EQ(to_string(engine.arange(1'000'000'000)),
            "[        0         1         2 ... 999999997 999999998 999999999]");
  EXPECT_THAT(allocator.requests, testing::Each(testing::Le(1024)));
}

TEST_F(OnTheHost, PrintingInsideACaptureRecordsNothing) {
  const Tensor x = in.values({1, 2});
  const kfuse::Program program(engine, {x}, [&](const Tensors& inputs) {
    EXPECT_THAT(to_string(inputs[0] * 2), HasSubstr("with no values"));
    EXPECT_EQ(to_string(x), "[1. 2.]");
    return Tensors{inputs[0] + 1};
  });
  EXPECT_THAT(numbers(program.run({x})[0]), ElementsAre(2, 3));
}

}  // namespace
}  // namespace kfuse::test
