// A program as text, which is also how these tests see what the passes did.

#include "tests/support/support.hpp"

#include <random>
#include <regex>

namespace kfuse::test {
namespace {

std::size_t times_in(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

TEST_F(OnTheHost, AProgramPrintsAndReadsBack) {
  const Tensor scale = in.values({1, 10});
  const kfuse::Program program(
      engine, {in.random({8})}, {2}, [&](const Tensors& inputs, const std::vector<Size>& sizes) {
        const Tensor rows = reshape(inputs[0], {extent(inputs[0], 0) / sizes[0], sizes[0]});
        const Label label("say \"when\"\n# \\");
        return Tensors{rows * scale};
      });
  const std::string text = to_string(program);
  EXPECT_EQ(text, R"(program(%0: float32[8], %1: size = 2) {
  constant %2: float32[2]
  %3 = extent(%0, 0)  # 8
  %4 = size_divide(%3, %1)  # 4
  %5 = reshape(%0, [%4, %1])  # float32[4, 2]
  %6 = multiply(%5, %2) @ "say \"when\"
# \\"  # float32[4, 2]
  return %6
}
)");
  const auto parsed = kfuse::Program::parse(engine, text, program.constants());
  EXPECT_EQ(to_string(parsed), text);
  EXPECT_THAT(numbers(parsed.run({in.values({1, 2, 3, 4})}, {2})[0]), ElementsAre(1, 20, 3, 40));
}

TEST_F(OnTheHost, NumbersAndExternalOpsSurviveTheText) {
  const ExternalOp seven{"a seven",
                         [](const ExternalCall& call) { *call.outputs[0].as<float>() = 7; }};
  const kfuse::Program program(engine, {}, [&](const Tensors&) {
    Tensors all = engine.call(seven, {}, {{{}}});
    for (const Scalar number :
         std::initializer_list<Scalar>{0.1, -0.0, 1e300, 5e-324, 2.0, -HUGE_VAL, std::nan(""), true,
                                       INT64_MIN, UINT64_MAX, std::complex(1.0, -0.0)}) {
      all.push_back(engine.full(
          {}, number, number.dtype() == DType::float32 ? DType::float64 : number.dtype()));
    }
    return all;
  });
  const auto parsed = kfuse::Program::parse(engine, to_string(program), {}, {seven});
  EXPECT_EQ(to_string(parsed), to_string(program));
  const Tensors expected = program.run({});
  for (std::size_t i = 0; const Tensor& result : parsed.run({}))
    EXPECT_EQ(to_string(result), to_string(expected[i++]));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"external op a seven"},
                    [&] { return kfuse::Program::parse(engine, to_string(program)); }));
}

TEST_F(OnTheHost, ATextThatIsNoProgramIsRefused) {
  const auto refuses = [&](const std::string& body, const std::string& why) {
    return fails(ErrorCode::invalid_argument, {why}, [&] {
      return kfuse::Program::parse(engine, "program(%x: float32[2], %n: size = 1) {\n" + body);
    });
  };
  EXPECT_TRUE(refuses("", "line 2: an op or `return` was expected, and the end"));
  EXPECT_TRUE(refuses("\n%y = exq(%x) return %y }", "line 3: there is no op named exq"));
  EXPECT_TRUE(refuses("%y = exp(%y) return %y }", "%y has not been made"));
  EXPECT_TRUE(refuses("%x = exp(%x) return %x }", "%x is made twice"));
  EXPECT_TRUE(refuses("%y = exp(%n) return %y }", "exp: it takes a tensor"));
  EXPECT_TRUE(refuses("%y = exp(%x, 1) return %y }", "it takes 1 arguments"));
  EXPECT_TRUE(refuses("%y, %z = exp(%x) return %y }", "gives 1 results"));
  EXPECT_TRUE(refuses("%y = astype(%x, \"real\") return %y }", "float32"));
  EXPECT_TRUE(refuses("%y = flip(%x, [[[[[[0]]]]]]) return %y }", "a number was expected"));
  EXPECT_TRUE(refuses("%y = exp(%x) @ \"open return %y }", "the end"));
  EXPECT_TRUE(refuses("return %n }", "return: it takes a tensor"));
  EXPECT_TRUE(refuses("constant %c: float32[] return %c }", "1 constants, and 0"));
  EXPECT_TRUE(refuses("return %x } more", "the end was expected"));
}

TEST_F(OnTheHost, ADamagedTextIsRefusedOrIsAProgram) {
  const kfuse::Program loss(
      engine, {in.random({2, 4, 4}), in.random({4})}, [&](const Tensors& inputs) {
        const Tensor& x = inputs[0];
        const Tensor rows = layer_norm(attention(x, x, x, std::nullopt, Causal::yes), inputs[1]);
        const Tensor wide = pad(tile(sort(rows), {2}), {0, 0, 1}, {0, 1, 0}, PadMode::edge);
        const Tensor state = stop_gradient(inputs[1]);
        engine.eval_into(slice(state, {{1}}), engine.full({inputs[1].shape()[0] - 1}, 0.0));
        return Tensors{prod(sliding_window(concat({wide, roll(wide, 1, 0)}), 3)) + sum(state)};
      });
  const std::string text = to_string(value_and_grad(loss));
  const std::regex word(R"([%\w.-]+)");
  const std::vector<std::smatch> words(std::sregex_iterator(text.begin(), text.end(), word), {});
  std::mt19937 random(1);
  int accepted = 0;
  for (int turn = 0; turn < (is_exhaustive() ? 20'000 : 600); ++turn) {
    const std::smatch& at = words[random() % words.size()];
    const std::array<std::string, 8> others = {words[random() % words.size()].str(),
                                               words[random() % words.size()].str(),
                                               words[random() % words.size()].str(),
                                               "",
                                               "-1",
                                               "0",
                                               "9223372036854775807",
                                               "-9223372036854775808"};
    try {
      const auto parsed =
          kfuse::Program::parse(engine, text.substr(0, static_cast<std::size_t>(at.position())) +
                                            others[random() % others.size()] + at.suffix().str());
      const std::string printed = to_string(parsed);
      EXPECT_EQ(to_string(kfuse::Program::parse(engine, printed)), printed);
      std::ignore = grad(parsed);
      ++accepted;
    } catch (const Error& error) {
      EXPECT_NE(error.code(), ErrorCode::internal) << error.what();
    }
  }
  EXPECT_GT(accepted, 50);
}

TEST_F(OnTheHost, PassesMergeFoldAndDrop) {
  const Tensor unused = in.random({4});
  const kfuse::Program program(engine, {in.random({4})}, [&](const Tensors& inputs) {
    const Tensor& x = inputs[0];
    std::ignore = sin(x + unused);
    std::ignore = x.shape()[0];
    return Tensors{reshape(exp(x) + exp(x), {extent(x, 0) / 2, 2})};
  });
  const std::string text = to_string(program);
  EXPECT_EQ(times_in(text, "exp("), 1) << text;
  EXPECT_THAT(text,
              AllOf(HasSubstr("[2, 2])"), Not(HasSubstr("size_divide")), Not(HasSubstr("sin"))));
  EXPECT_TRUE(program.constants().empty());
}

TEST_F(OnTheHost, QuantisingIsMergedButEachUserUnpacksForItself) {
  const kfuse::Program program(engine, {in.random({4, 64})}, [&](const Tensors& inputs) {
    const auto rounded = [&] { return dequantize(quantize(inputs[0], 8, 32)); };
    return Tensors{exp(rounded()), sin(rounded())};
  });
  const std::string text = to_string(program);
  EXPECT_EQ(times_in(text, "round("), 1) << text;
  EXPECT_EQ(times_in(text, "= multiply("), 2) << text;
}

TEST_F(OnTheHost, WhatAWriteCouldTellApartIsNotMerged) {
  const kfuse::Program program(engine, {in.values({1, 2})}, [&](const Tensors& inputs) {
    const Tensor& x = inputs[0];
    const Tensor before = x * 2;
    const Tensor written = x * 2;
    engine.eval_into(slice(written, {{1}}), engine.full({1}, 0.0));
    const Tensor early = x + 1;
    engine.eval_into(slice(x, {}), x * 10);
    return Tensors{before + written, early * (x + 1), flip(-x), flip(-x)};
  });
  const Tensors results = program.run({in.values({1, 2})});
  EXPECT_THAT(numbers(results[0]), ElementsAre(4, 4));
  EXPECT_THAT(numbers(results[1]), ElementsAre(22, 63));
  EXPECT_EQ(times_in(to_string(program), "negative("), 2);
}

}  // namespace
}  // namespace kfuse::test
