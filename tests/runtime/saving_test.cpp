#include "runtime/ship/container.hpp"
#include "tests/support/c_api.hpp"
#include "tests/support/scoped.hpp"
#include "tests/support/support.hpp"

#include <kfuse/program.h>

#include <sys/resource.h>

#include <csignal>
#include <fstream>

namespace kfuse::test {
namespace {

namespace fs = std::filesystem;
using Saved = kfuse::Program;

Saved scaling_by(const Engine& engine, const Tensor& weights) {
  return {engine, {engine.full({2, 1}, 0.0)}, [&](const Tensors& given) {
            return Tensors{given[0] * weights};
          }};
}

/// With a proper checksum.
std::string changed_file(const std::string& file, const std::string& key, const std::string& old,
                         const std::string& now) {
  runtime::Container container = runtime::Container::read(file, true);
  std::string& text = container.metadata.at(key);
  text.replace(text.find(old), old.size(), now);
  std::string head;
  std::string bytes;
  for (const std::string_view part : container.write(head)) bytes += part;
  return bytes;
}

TEST_P(OnEveryBackend, ASavedProgramKeepsItsSizesSymbolicAndRunsOnAnyDevice) {
  const TemporaryFolder folder;
  const std::string path = folder.path / "a model.kfuse";
  const Tensor weights = in.values({1, 10});
  Saved(engine, {in.random({8})}, {2}, [&](const Tensors& given, const Saved::Sizes& sizes) {
    require_size(sizes[0], 1, 5, "the scale");
    return Tensors{reshape(given[0], {extent(given[0], 0) / 2, 2}) * weights * sizes[0]};
  }).save(path);
  for (const Engine& other : {engine, make_engine(Machine::host)}) {
    const Saved loaded = Saved::load(other, path);
    const Tensor x = Inputs(other).values({1, 2, 3, 4});
    EXPECT_THAT(numbers(loaded.run({x}, {3})[0]), ElementsAre(3, 60, 9, 120));
    EXPECT_TRUE(fails(ErrorCode::invalid_shape, {"the scale is 6", "from 1 to 5"},
                      [&] { std::ignore = loaded.run({x}, {6}); }));
  }
  const Engine host = make_engine(Machine::host);
  EXPECT_EQ(scaling_by(engine, weights).to_bytes(),
            scaling_by(host, Inputs(host).values({1, 10})).to_bytes());
}

TEST_F(OnTheHost, AFileKeepsHowItsWeightsLieAndHasEachOnce) {
  const Tensor table = in.random({64, 256});
  const Tensors weights = {table,
                           matrix_transpose(table),
                           broadcast_to(in.random({3}), {1 << 20, 3}),
                           slice(table, {{0, 64, 16}, {3, 6}}),
                           flip(slice(table, {{0, 1}}), 1),
                           in.random({0, 4}),
                           in.random({}, DType::complex128),
                           in.random({5}, DType::bool_)};
  engine.eval(weights);
  const std::string file =
      Saved(engine, {}, [&](const Tensors&) { return Tensors(weights); }).to_bytes();
  EXPECT_LT(file.size(), 64 * 256 * 4 + 4096);
  const Tensors loaded = Saved::from_bytes(engine, file).constants();
  for (std::size_t i = 0; i < weights.size(); ++i)
    EXPECT_TRUE(agree(read(loaded[i]), read(weights[i]))) << i;
  EXPECT_EQ(loaded[1].memory().strides, weights[1].memory().strides);
  EXPECT_EQ(loaded[1].memory().data, loaded[0].memory().data);
}

TEST_F(OnTheHost, LoadedWeightsLieInTheFileAndOutliveItsName) {
  const TemporaryFolder folder;
  const std::string path = folder.path / "model.kfuse";
  scaling_by(engine, in.values({2, 3})).save(path);
  const Saved loaded = Saved::load(engine, path);
  const std::ifstream maps("/proc/self/maps");
  EXPECT_THAT((std::ostringstream() << maps.rdbuf()).str(), HasSubstr(path));
  Tensor weights = loaded.constants()[0];
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {},
                    [&] { engine.eval_into(slice(weights, {}), weights + 1); }));
  loaded.save(path);
  scaling_by(engine, in.values({7, 7})).save(path);
  EXPECT_THAT(numbers(loaded.run({reshape(in.values({10}), {1, 1})})[0]), ElementsAre(20, 30));
}

TEST_F(OnTheHost, ASaveThatFailsLeavesTheOldFileAndNothingElse) {
  const TemporaryFolder folder;
  const std::string path = folder.path / "model.kfuse";
  scaling_by(engine, in.values({2, 3})).save(path);
  const Saved large = scaling_by(engine, in.random({100'000}));
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{10'000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const bool has_failed =
      fails(ErrorCode::io_failed, {path, "too large"}, [&] { large.save(path); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(has_failed);
  EXPECT_THAT(numbers(Saved::load(engine, path).constants()[0]), ElementsAre(2, 3));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path), {}), 1);
  EXPECT_TRUE(fails(ErrorCode::io_failed, {"directory"}, [&] { large.save(folder.path); }));
  EXPECT_TRUE(fails(ErrorCode::io_failed, {"No such file"},
                    [&] { std::ignore = Saved::load(engine, path + "x"); }));
}

TEST_F(OnTheHost, AFileThatIsCutShortOrHasAnyByteChangedIsRefused) {
  const std::string file = scaling_by(engine, in.values({2, 3})).to_bytes();
  const auto is_refused = [&](const std::string& bytes, const char* why) {
    return fails(ErrorCode::invalid_argument, {"load: the data", why},
                 [&] { std::ignore = Saved::from_bytes(engine, bytes, {.verify = true}); });
  };
  for (std::size_t i = 0; i < file.size(); ++i) {
    std::string damaged = file;
    damaged[i] ^= 1;
    ASSERT_TRUE(is_refused(damaged, "")) << i;
    ASSERT_TRUE(is_refused(file.substr(0, i), "cut short")) << i;
  }
  EXPECT_TRUE(is_refused(file + ' ', "damaged"));
  std::string later = file;
  later.replace(later.find(R"("kfuse":"1")"), 11, R"("kfuse":"2")");
  EXPECT_TRUE(is_refused(later, "version 2"));
  EXPECT_TRUE(is_refused(std::string("\2\0\0\0\0\0\0\0{}", 10), "no kfuse program"));
  EXPECT_TRUE(is_refused(std::string("\0\0\0\0\1\0\0\0{}", 10), "the limit"));
  EXPECT_TRUE(is_refused(std::string("\0\0\1\0\0\0\0\0{", 9) + std::string(1 << 16, '['), "JSON"));
}

TEST_F(OnTheHost, AFileCannotReachPastItsWeightsOrWriteThem) {
  const std::string file = scaling_by(engine, in.values({2, 3})).to_bytes();
  const std::vector<std::array<std::string, 4>> lies = {
      {"interface", R"("strides":[1])", R"("strides":[2])", "does not hold"},
      {"interface", R"("strides":[1])", R"("strides":[-1])", "does not hold"},
      {"interface", R"("strides":[1])", R"("strides":[9223372036854775807])", "does not hold"},
      {"interface", R"("strides":[1])", R"("strides":[])", "does not hold"},
      {"interface", "constant0", "other", "no tensor other"},
      {"interface", R"("axes":["",""])", R"("axes":["2*n",""])", "no whole number"},
      {"function", "%1: float32[2]", "%1: float32[3]", "does not hold"},
      {"function", "%1: float32[2]", "%1: float64[2]", "does not hold"},
      {"function", "multiply(%0, %1)", "eval_into([%1], [%1])", "constant"},
      {"function", "multiply", "system", "no op named"}};
  for (const auto& [key, old, now, why] : lies) {
    const std::string bytes = changed_file(file, key, old, now);
    EXPECT_TRUE(fails(ErrorCode::invalid_argument, {why}, [&] {
      std::ignore = Saved::from_bytes(engine, bytes);
    })) << now;
  }
}

TEST_F(OnTheHost, AnInterfaceIsSavedWithItsState) {
  const Saved step(
      engine, {in.random({1000}), in.random({2}), in.random({3, 5})}, [&](const Tensors& given) {
        engine.eval_into(
            {{slice(given[0], {}), given[0] + 1}, {slice(given[1], {}), given[1] * 2}});
        return Tensors{sum(given[2])};
      });
  Interface changed = step.interface();
  changed.inputs[0].initial = engine.full({1000}, 0.0);
  changed.inputs[1].initial = in.values({3, 4});
  changed.inputs[2].name = "x";
  changed.inputs[2].axes = {"n", "2*n - 1"};
  const std::string file = step.with_interface(changed).to_bytes();
  EXPECT_LT(file.size(), 2000);
  const Saved loaded = Saved::from_bytes(engine, file);
  const Interface& interface = loaded.interface();
  EXPECT_EQ(interface.shapes_for({{"n", 10}})[2], (Shape{10, 19}));
  EXPECT_TRUE(interface.inputs[1].is_written && !interface.inputs[2].is_written);
  const Tensors given = {interface.inputs[0].new_state(), interface.inputs[1].new_state(),
                         in.random({1, 1})};
  for (int turn = 0; turn < 2; ++turn) std::ignore = loaded.run(given);
  EXPECT_EQ(numbers(given[0])[999], 2);
  EXPECT_THAT(numbers(given[1]), ElementsAre(12, 16));
  EXPECT_THAT(numbers(interface.inputs[1].new_state()), ElementsAre(3, 4));
  changed.inputs[0].name = "x";
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"used twice"},
                    [&] { std::ignore = step.with_interface(changed); }));
}

TEST_F(OnTheHost, ALoadedProgramFindsItsExternalOpsByName) {
  const ExternalOp seven{"seven",
                         [](const ExternalCall& call) { *call.outputs[0].as<float>() = 7; }};
  const std::string file =
      Saved(engine, {}, [&](const Tensors&) { return engine.call(seven, {}, {{{}}}); }).to_bytes();
  EXPECT_THAT(numbers(Saved::from_bytes(engine, file, {.externals = {seven}}).run({})[0]),
              ElementsAre(7));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"external op seven"},
                    [&] { std::ignore = Saved::from_bytes(engine, file); }));
}

TEST_F(OnTheHost, CSavesAndLoadsAProgram) {
  const TemporaryFolder folder;
  const std::string path = folder.path / "model.kfuse";
  const std::string file = scaling_by(engine, in.values({2, 3})).to_bytes();
  kfuse_engine* own = nullptr;
  std::array<kfuse_program*, 2> programs{};
  ASSERT_EQ(kfuse_engine_create(nullptr, nullptr, &own), KFUSE_OK);
  ASSERT_EQ(kfuse_program_from_bytes(own, file.data(), file.size(), programs.data()), KFUSE_OK);
  ASSERT_EQ(kfuse_program_save(programs[0], path.c_str()), KFUSE_OK);
  ASSERT_EQ(kfuse_program_load(own, path.c_str(), true, &programs[1]), KFUSE_OK);
  EXPECT_EQ(Saved::load(engine, path).to_bytes(), file);
  kfuse_parameter result{.struct_size = sizeof result};
  ASSERT_EQ(kfuse_program_result(programs[1], 0, &result), KFUSE_OK);
  EXPECT_STREQ(result.name, "result0");
  EXPECT_EQ(result.example[1], 2);
  EXPECT_EQ(kfuse_program_input(programs[1], 1, &result), KFUSE_INVALID_ARGUMENT);
  kfuse_tensor* state = nullptr;
  EXPECT_EQ(kfuse_program_new_state(programs[1], 0, &state), KFUSE_INVALID_ARGUMENT);
  kfuse_size larger{};
  ASSERT_EQ(kfuse_size_larger_of(kfuse_size_of(3), kfuse_size_of(9), &larger), KFUSE_OK);
  EXPECT_EQ(kfuse_require_size(larger, kfuse_size_of(0), kfuse_size_of(8), "n"),
            KFUSE_INVALID_SHAPE);
  EXPECT_THAT(kfuse_last_error(), HasSubstr("n is 9"));
  for (kfuse_program* each : programs) kfuse_program_free(each);
  kfuse_engine_free(own);
}

}  // namespace
}  // namespace kfuse::test
