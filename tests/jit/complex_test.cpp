// Complex numbers, judged by their parts. Unfused, each op also loads and stores them.

#include "tests/support/op_tables.hpp"

#include <kfuse/dlpack.hpp>

namespace kfuse::test {
namespace {

using std::complex;

Tensors parts_of(const Tensors& values) {
  Tensors parts;
  for (const Tensor& z : values) {
    const bool has_parts = z.dtype() != DType::bool_;
    parts.push_back(has_parts ? real(z) : z);
    if (has_parts) parts.push_back(imag(z));
  }
  return parts;
}

Tensor random_complex(Inputs& i, const Shape& shape, DType part) {
  const Tensor x = i.random(shape, part);
  const Tensor z = make_complex(x, i.random(shape, part));
  return i.is_lazy() ? z : z.copy();
}

TEST_P(OnEveryBackend, ComplexArithmeticIsExactAndFuses) {
  for (const DType part : {DType::float32, DType::float64}) {
    const auto program = [&](Inputs& i) {
      const Tensor x = i.values(awkward_numbers(), part);
      const Tensor z = make_complex(expand_dims(x, 1), x);
      const Tensor w = conj(flip(z)) + complex(1.5, -2.0);
      return parts_of({where(isfinite(z) & (z != w), pow(z, 3) - w * x, -round(w)), isnan(w),
                       isinf(z), astype(z, DType::bool_), astype(w, DType::complex64)});
    };
    check(program, {}, true);
  }
  const Tensor z = random_complex(in, {100}, DType::float64);
  EXPECT_THAT(engine.explain(abs(z * z + z)), HasSubstr("3 ops in 1 kernel"));
}

TEST_P(OnEveryBackend, ComplexFunctionsMatchTheInterpreter) {
  const std::vector<Tensor (*)(Tensor)> functions = {
      abs, sign, reciprocal, sqrt, exp,  expm1, log,  log1p, log2,  log10, sin,
      cos, tan,  asin,       acos, atan, sinh,  cosh, tanh,  asinh, acosh, atanh};
  for (std::size_t place = 0; const auto& function : functions) {
    for (const DType part : {DType::float32, DType::float64}) {
      if (!is_sampled(place++, 15)) continue;
      SCOPED_TRACE(place);
      check([&](Inputs& i) { return parts_of({function(random_complex(i, {67}, part))}); }, {8, 2});
    }
  }
  check(
      [](Inputs& i) {
        const Tensor z = random_complex(i, {67}, DType::float64);
        return parts_of({z / flip(z), pow(z, flip(z) * 0.25)});
      },
      {8, 4});
}

TEST_P(OnEveryBackend, ComplexNumbersAreMovedSummedAndMultiplied) {
  const auto program = [](Inputs& i) {
    const Tensor z = random_complex(i, {9, 37}, DType::float64);
    const Tensor at = i.values({2, 0, 2, 8}, DType::int16);
    const Tensor rows = take(z, at, 0);
    return parts_of({concat({rows, slice_update(z, {{1, 7, 2}}, complex(0.0, 1.0))}),
                     index_add(z, at, rows), sum(z, 0), z - mean(z, 1, keepdims), cumulative_sum(z),
                     matmul(z, permute_dims(conj(z), {1, 0}))});
  };
  check(program, {8, 32});
}

TEST_F(OnTheHost, AKernelThatDropsAPartSharesItsCodeWithThePlainOne) {
  const Tensor x = in.values({1, 2, 3});
  EXPECT_THAT(numbers(x * 2), ElementsAre(2, 4, 6));
  EXPECT_THAT(numbers(real(make_complex(x * 3, 7))), ElementsAre(3, 6, 9));
  EXPECT_EQ(engine.stats().compilations, 1);
}

TEST_F(OnTheHost, ComplexNumbersGoInAndOutAndSomeOpsRefuseThem) {
  Tensor z = engine.tensor({complex(1.0F, 2.0F), complex(0.0F, -1.0F)});
  engine.eval_into(z, z * complex(0.0, 1.0));
  EXPECT_THAT(from_dlpack(engine, to_dlpack(z)).to_vector<complex<float>>(),
              ElementsAre(complex(-2.0F, 1.0F), complex(1.0F, 0.0F)));
  EXPECT_EQ((z + engine.tensor({1.0})).dtype(), DType::complex128);
  EXPECT_EQ((engine.tensor({1.0}) * complex(0.0F, 1.0F)).dtype(), DType::complex128);
  EXPECT_EQ((z + engine.full({}, 1.0, DType::float64)).dtype(), DType::complex64);
  EXPECT_TRUE(fails(ErrorCode::invalid_dtype, {"real numbers", "complex64"}, [&] { sort(z); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_dtype, {"less"}, [&] { less(z, 1); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"(0+1i)", "float32"},
                    [&] { std::ignore = engine.full({}, complex(0.0, 1.0), DType::float32); }));
}

}  // namespace
}  // namespace kfuse::test
