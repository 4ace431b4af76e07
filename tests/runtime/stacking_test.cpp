#include "tests/support/support.hpp"

namespace kfuse::test {
namespace {

TEST_P(OnEveryBackend, StackJoinsAlongANewAxis) {
  const Tensors parts = {in.values({1, 2, 3}), in.values({4, 5, 6})};
  EXPECT_EQ(stack(parts).shape(), (Shape{2, 3}));
  EXPECT_THAT(numbers(stack(parts)), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_EQ(stack(parts, -1).shape(), (Shape{3, 2}));
  EXPECT_THAT(numbers(stack(parts, -1)), ElementsAre(1, 4, 2, 5, 3, 6));
}

TEST_F(OnTheHost, MatrixTransposeIsAViewOfEachMatrix) {
  const Tensor x = matrix_transpose(reshape(engine.arange(12), {2, 2, 3}));
  EXPECT_EQ(x.shape(), (Shape{2, 3, 2}));
  EXPECT_THAT(numbers(x), ElementsAre(0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11));
  EXPECT_EQ(engine.stats().operations_recorded, 0);
}

TEST_F(OnTheHost, StackAndMatrixTransposeFollowAProgramsSizes) {
  const kfuse::Program program(engine, {in.random({2, 2})}, [](const Tensors& inputs) {
    return Tensors{matrix_transpose(stack({inputs[0], -inputs[0]}))};
  });
  const Tensor y = program.run({in.values({1, 2, 3}, {1, 3}, DType::float32)})[0];
  EXPECT_EQ(y.shape(), (Shape{2, 3, 1}));
  EXPECT_THAT(numbers(y), ElementsAre(1, 2, 3, -1, -2, -3));
}

TEST_F(OnTheHost, StackAndMatrixTransposeNameWhatDoesNotFit) {
  const Tensor row = in.random({3});
  const auto refused = [](ErrorCode code, const char* part, const Tensors& parts, int axis) {
    return fails(code, {"stack", part}, [&] { std::ignore = stack(parts, axis); });
  };
  EXPECT_TRUE(refused(ErrorCode::invalid_argument, "one tensor or more", {}, 0));
  EXPECT_TRUE(refused(ErrorCode::invalid_shape, "has shape [4]", {row, in.random({4})}, 0));
  EXPECT_TRUE(refused(ErrorCode::invalid_axis, "outside [-2, 1]", {row, row}, 2));
  EXPECT_TRUE(
      refused(ErrorCode::invalid_shape, "most axes", {in.random({1, 1, 1, 1, 1, 1, 1, 1})}, 0));
  EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"matrix_transpose", "[3]"},
                    [&] { std::ignore = matrix_transpose(row); }));
}

}  // namespace
}  // namespace kfuse::test
