// The library of examples/train, whose gradients are checked against finite differences.

#include "examples/train/models.hpp"
#include "tests/support/support.hpp"

#include <cmath>
#include <numeric>

namespace kfuse::test {
namespace {

using train::Var;
using Vars = std::vector<Var>;

class Autograd : public OnTheHost {
 protected:
  /// Along a random direction for each operand, of a random weighting of the results.
  void check_gradients(const std::vector<Shape>& shapes,
                       const std::function<Var(const Vars&)>& function) {
    Vars operands;
    for (const Shape& shape : shapes) operands.push_back(Var::parameter(random(shape)));
    const Var result = function(operands);
    const Tensor weights = random(result.shape());
    matmul(reshape(result, {1, -1}), Var(reshape(weights, {-1, 1}))).backward();

    constexpr double step = 1e-6;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Tensor direction = random(shapes[i]);
      const auto moved_by = [&](double distance) {
        Vars moved = operands;
        moved[i] = Var(operands[i].value() + direction * distance);
        engine.eval(moved[i].value());
        return dot(function(moved).value(), weights);
      };
      const Tensor gradient = operands[i].take_gradient();
      ASSERT_EQ(gradient.shape(), shapes[i]);
      const double slope = (moved_by(step) - moved_by(-step)) / (2 * step);
      EXPECT_GT(std::abs(slope), 1e-3) << "operand " << i;
      EXPECT_NEAR(dot(gradient, direction), slope, 1e-6) << "operand " << i;
    }
  }

  Tensor random(const Shape& shape) { return in.random(shape, DType::float64); }

  static double dot(const Tensor& a, const Tensor& b) {
    const std::vector<double> left = a.to_vector<double>();
    return std::inner_product(left.begin(), left.end(), b.to_vector<double>().begin(), 0.0);
  }
};

TEST_F(Autograd, ArithmeticThatBroadcastsAndUsesAValueTwice) {
  check_gradients({{3, 4}, {4}, {3, 1}}, [](const Vars& x) {
    const Var shared = x[0] + x[1];
    return shared * shared - x[2] * shared * 0.5;
  });
}

TEST_F(Autograd, Activations) {
  check_gradients({{3, 5}, {3, 5}}, [](const Vars& x) { return relu(x[0]) + gelu(x[1]); });
}

TEST_F(Autograd, ProductsOfBatchesAndViews) {
  check_gradients({{3, 4, 2}, {20}}, [](const Vars& x) {
    return matmul(permute(x[0], {2, 0, 1}), reshape(x[1], {4, 5}));
  });
}

TEST_F(Autograd, AnEmbeddingWithARepeatedRow) {
  const Tensor rows = in.values({2, 0, 2, 3}, {2, 2}, DType::int64);
  check_gradients({{5, 3}}, [&](const Vars& x) { return embedding(x[0], rows); });
}

TEST_F(Autograd, SoftmaxAndNormalize) {
  check_gradients({{3, 5}, {3, 5}}, [](const Vars& x) { return softmax(x[0]) + normalize(x[1]); });
}

TEST_F(Autograd, CrossEntropy) {
  const Tensor labels = in.values({4, 0, 1}, DType::int64);
  check_gradients({{3, 5}}, [&](const Vars& x) { return cross_entropy(x[0], labels); });
  EXPECT_NEAR(cross_entropy(Var(engine.full({3, 5}, 2.0)), labels).value().item<float>(),
              std::log(5), 1e-6);
}

TEST_F(Autograd, ConvolutionAndPooling) {
  check_gradients({{2, 4, 6, 2}, {18, 3}},
                  [](const Vars& x) { return max_pool_2x2(convolve_3x3(x[0], x[1])); });
}

TEST_F(Autograd, AdamsFirstStepIsTheRateAgainstTheGradient) {
  for (const train::Update update : {train::Update::in_place, train::Update::rebinding}) {
    const Var weights = Var::parameter(in.values({1, 2}, {1, 2}, DType::float32));
    train::Adam adam({weights}, 0.25, update);
    matmul(weights, Var(in.values({3, -5}, {2, 1}, DType::float32))).backward();
    adam.step();
    EXPECT_THAT(numbers(weights.value()),
                testing::Pointwise(testing::DoubleNear(1e-6), std::vector{0.75, 2.25}));
  }
}

}  // namespace
}  // namespace kfuse::test
