// Getting a GPU, failing to, and having several devices in one engine.

#include "jit/cuda/driver/library_search.hpp"
#include "tests/support/scoped.hpp"
#include "tests/support/support.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace kfuse::test {
namespace {

namespace fs = std::filesystem;

constexpr ErrorCode unavailable = ErrorCode::device_unavailable;

void open_gpu(int index = 0) { const Engine engine({}, {.device = Device::cuda(index)}); }

TEST(Devices, AMissingDriverIsNamedAndNothingRunsOnTheCpuInstead) {
  const ScopedVariable driver("KFUSE_CUDA_DRIVER", "/nowhere/libcuda.so.1");
  EXPECT_TRUE(fails(unavailable, {"NVIDIA driver", "/nowhere/libcuda.so.1", "No such file"},
                    [] { open_gpu(); }));
  EXPECT_TRUE(fails(unavailable, {"/nowhere"}, [] { cuda::devices(); }));
  const Engine engine;
  const Tensor x = engine.arange(3) + 1;
  EXPECT_TRUE(fails(unavailable, {"/nowhere"}, [&] { std::ignore = x.to_device(Device::cuda()); }));
  EXPECT_THAT(numbers(x), ElementsAre(1, 2, 3));
  const ScopedVariable other("KFUSE_CUDA_DRIVER", "libm.so.6");
  EXPECT_TRUE(
      fails(unavailable, {"libm.so.6 is not the NVIDIA driver", "cuInit"}, [] { open_gpu(); }));
  EXPECT_TRUE(
      fails(unavailable, {"no device cpu:1"}, [&] { std::ignore = engine.context({.index = 1}); }));
  int stream = 0;
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"CPU has no streams"},
                    [&] { std::ignore = engine.make_context(Device::cpu(), &stream); }));
}

TEST(Devices, TheToolkitsStubIsRecognised) {
#ifdef __aarch64__
  const char* stub = "/usr/local/cuda/targets/sbsa-linux/lib/stubs/libcuda.so";
#else
  const char* stub = "/usr/local/cuda/targets/x86_64-linux/lib/stubs/libcuda.so";
#endif
  if (!fs::exists(stub)) GTEST_SKIP() << "there is no " << stub;
  const ScopedVariable driver("KFUSE_CUDA_DRIVER", stub);
  EXPECT_TRUE(fails(unavailable, {stub, "stub for linking"}, [] { open_gpu(); }));
}

TEST_F(OnTheStandIn, EachReasonForHavingNoGpuIsGiven) {
  EXPECT_TRUE(fails(unavailable, {"no device cuda:2", "2 GPUs"}, [] { open_gpu(2); }));
  EXPECT_TRUE(fails(unavailable, {"no device cuda:-1"}, [] { open_gpu(-1); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_config, {"target_occupancy"}, [] {
    const Engine bad({}, {.device = Device::cuda(), .cuda = {{.target_occupancy = 2}}});
  }));
  {
    const ScopedVariable nvrtc("KFUSE_NVRTC", "/nowhere");
    EXPECT_TRUE(fails(unavailable, {"KFUSE_NVRTC", "/nowhere"}, [] { open_gpu(); }));
  }
  // Under another name the driver is started afresh.
  const TemporaryFolder folder;
  fs::create_symlink(std::getenv("KFUSE_CUDA_DRIVER"), folder.path / "libcuda.so.1");
  const ScopedVariable renamed("KFUSE_CUDA_DRIVER", folder.path / "libcuda.so.1");
  driver->fail_next("cuInit", 100);
  EXPECT_TRUE(fails(unavailable, {"did not start", "CUDA_ERROR_NO_DEVICE"}, [] { open_gpu(); }));
  EXPECT_NO_THROW(open_gpu());
}

TEST(Devices, NvrtcIsLookedForInTheToolkitAndInPipsPackages) {
  const TemporaryFolder folder;
  const std::array<fs::path, 4> planted = {
      folder.path / "toolkit/lib64/libnvrtc.so.13",
      folder.path / "packages/nvidia/cu13/lib/libnvrtc.so.13",
      folder.path / "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
      folder.path / "python/lib/python3/dist-packages/nvidia/cu13/lib/libnvrtc.so.13"};
  for (const fs::path& path : planted) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << "";
  }
  const ScopedVariable toolkit("CUDA_HOME", folder.path / "toolkit");
  const ScopedVariable packages("PYTHONPATH", "relative:" + (folder.path / "packages").string());
  const ScopedVariable venv("VIRTUAL_ENV", folder.path / "venv");
  const ScopedVariable programs("PATH", folder.path / "python/bin/");
  const std::vector<std::string> found =
      jit::cuda::library_candidates(jit::cuda::nvrtc_library, "");
  EXPECT_EQ(found.at(0), "libnvrtc.so.13");
  for (const fs::path& path : planted) EXPECT_THAT(found, testing::Contains(path.string()));
  EXPECT_THAT(jit::cuda::library_candidates(jit::cuda::nvrtc_library, planted[2].parent_path()),
              ElementsAre(planted[2].string()));
}

TEST_F(OnTheStandIn, PropertiesComeFromTheDriver) {
  const std::vector<cuda::DeviceProperties> devices = cuda::devices();
  ASSERT_EQ(devices.size(), 2);
  EXPECT_THAT(devices[0],
              testing::FieldsAre("stand-in sm_90", 90, 4, 1024, 2048, 32, 65536, 228 << 10, 1024));
  EXPECT_THAT(devices[1],
              testing::FieldsAre("stand-in sm_75", 75, 2, 1024, 1024, 16, 65536, 64 << 10, 0));
}

TEST_F(OnTheGpu, OpsRunWhereTheirOperandsLie) {
  const Engine both;
  const Tensor x = both.tensor({1.0F, 2.0F, 3.0F, 4.0F}, {2, 2});
  const Tensor there = permute_dims(x * 2, {1, 0}).to_device(Device::cuda());
  const Tensor y = sum(slice_update(there, {{0, 1}, {0, 1}}, 0), 1) + 1;
  EXPECT_EQ(x.device(), Device::cpu());
  EXPECT_EQ(y.device(), Device::cuda());
  EXPECT_EQ(both.context(Device::cuda()).pending_ops(), 3);
  EXPECT_THAT(both.explain(y), HasSubstr("registers"));
  EXPECT_THAT((flip(y).to_device(Device::cpu()) * 2).to_vector<float>(), ElementsAre(26, 14));
  EXPECT_EQ(slice(there, {{0, 0}}).to_device(Device::cpu()).to_device(Device::cuda()).shape(),
            (Shape{0, 2}));

  const std::vector<std::string> mixed = {"is on cpu", "cuda:0", "to_device"};
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, mixed, [&] { return there + x; }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, mixed,
                    [&] { return concat({there, slice(x, {{0, 0}})}, 0); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, mixed, [&] { both.eval_into(Tensor(there), x); }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"only_cpu", "no function for CUDA"}, [&] {
    return both.call({.name = "only_cpu", .cpu = [](const ExternalCall&) {}}, {{there}}, {{{1}}});
  }));

  const Context::Scope scope(both.context(Device::cuda()));
  EXPECT_EQ(both.arange(3).device(), Device::cuda());
  EXPECT_EQ(both.make_context().device(), Device::cuda());
  const Tensor here = x + 1;
  const Tensor also = there + 1;
  both.synchronize();
  EXPECT_TRUE(here.device() == Device::cpu() && here.is_evaluated() && also.is_evaluated());
}

TEST_F(OnTheStandIn, EachGpuHasItsOwnCodeAndMemory) {
  const Tensor first = in.random({3, 300});
  const Tensor second = first.to_device(Device::cuda(1));
  const Tensors results = {softmax(first), softmax(second)};
  engine.eval(results);
  EXPECT_EQ(results[1].device(), Device::cuda(1));
  EXPECT_TRUE(agree(read(results[1]), read(results[0])));
  EXPECT_EQ(engine.stats().compilations, 2);
  EXPECT_TRUE(
      fails(ErrorCode::invalid_argument, {"cuda:1", "cuda:0"}, [&] { return first + second; }));
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"borrow", "is on cuda:1"},
                    [&] { return engine.borrow(second.memory().as<float>(), {3}); }));
  const CudaHost host(1);
  void* stream = host.make_stream();
  EXPECT_TRUE(fails(ErrorCode::invalid_argument, {"not of cuda:0's primary context"},
                    [&] { return engine.make_context(Device::cuda(0), stream); }));
}

TEST_F(OnTheStandIn, TheHostsCurrentContextIsLeftAsItWas) {
  const CudaHost host(1);
  const jit::cuda::Gpu::Current current(host.gpu);
  EXPECT_THAT(numbers(in.values({1, 2}) * 2), ElementsAre(2, 4));
  EXPECT_EQ(host.current_context(), host.gpu.context());
}

TEST_F(OnTheStandIn, ADriverErrorLeavesTheWorkPendingAndARetrySucceeds) {
  const Tensor x = in.values({1, 2});
  int scalar = 0;
  for (const char* function :
       {"cuModuleLoadData", "cuMemAllocFromPoolAsync", "cuLaunchKernel", "cuCtxPushCurrent_v2"}) {
    const Tensor y = x + ++scalar;
    driver->fail_next(function, 999);
    EXPECT_TRUE(fails(ErrorCode::device_failed, {"CUDA failed while", "a test asked for it"}, [&] {
      engine.eval(y);
    })) << function;
    EXPECT_FALSE(y.is_evaluated());
    EXPECT_THAT(numbers(y), ElementsAre(1 + scalar, 2 + scalar));
  }
  // A clean-up cannot throw, so its failure comes at the next wait.
  engine.eval(x * 2);
  driver->fail_next("cuEventCreate", 999);
  engine.set_config(FusionConfig{}.with_cache(false));
  EXPECT_TRUE(fails(ErrorCode::device_failed, {"making an event"}, [&] { engine.synchronize(); }));
  EXPECT_NO_THROW(engine.synchronize());
}

TEST_F(OnTheStandIn, AFailedCompilationGivesTheLogAndARetrySucceeds) {
  const Tensor y = in.values({1, 2}) * 3;
  driver->fail_next("nvrtcCompileProgram", 1);
  EXPECT_TRUE(fails(ErrorCode::compilation_failed, {"NVRTC failed", "a test asked for it"},
                    [&] { engine.eval(y); }));
  EXPECT_EQ(engine.stats().cache_entries, 0);
  EXPECT_THAT(numbers(y), ElementsAre(3, 6));
}

TEST_F(OnTheGpu, DumpDirGetsTheSourceAndThePtx) {
  const TemporaryFolder folder;
  const ScopedVariable variable("KFUSE_DUMP_DIR", folder.path);
  const Engine dumping({}, {.device = Device::cuda()});
  EXPECT_THAT(numbers(dumping.arange(2) * 3), ElementsAre(0, 3));
  std::vector<std::string> extensions;
  for (const auto& entry : fs::directory_iterator(folder.path))
    extensions.push_back(entry.path().extension());
  EXPECT_THAT(extensions, testing::UnorderedElementsAre(".cu", ".ptx", ".txt", ".txt", ".dot"));
}

TEST_F(OnTheGpu, AForkedChildNeverEntersCuda) {
  Tensor x = in.values({1, 2});
  engine.eval(x + 1);
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = fails(unavailable, {"forked"}, [&] { engine.eval(x + 1); }) &&
                         fails(unavailable, {"forked"}, [] { open_gpu(); });
    const Context::Scope scope(engine.context(Device::cpu()));
    const bool computes = sum(engine.arange(4)).item<std::int64_t>() == 6;
    x = {};
    engine.set_config(FusionConfig{}.with_cache(false));
    engine.synchronize();
    engine.trim();
    _exit(refused && computes ? 0 : 2);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Devices, AStaticTensorMayOutliveTheDriver) {
  need_gpu();
  if (why_no_gpu() != nullptr) return;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_with_work_queued = [] {
    static Tensor kept;
    const Engine engine({}, {.device = Device::cuda()});
    kept = engine.arange(100) + 1;
    engine.eval(kept);
    std::exit(0);
  };
  EXPECT_EXIT(exit_with_work_queued(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace kfuse::test
