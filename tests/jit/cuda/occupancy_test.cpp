#include "jit/cuda/occupancy/residency.hpp"
#include "tests/support/support.hpp"

#ifdef KFUSE_STAND_IN
#include <cuda_occupancy.h>
#endif

namespace kfuse::test {
namespace {

using namespace cuda;
using testing::FieldsAre;

#ifdef KFUSE_STAND_IN

/// NVIDIA's own calculator, for a kernel that has opted in to all the shared memory.
class Toolkit {
 public:
  Toolkit(const DeviceProperties& device, int registers) {
    device_.computeMajor = device.architecture / 10;
    device_.computeMinor = device.architecture % 10;
    device_.maxThreadsPerBlock = device.max_threads_per_block;
    device_.maxThreadsPerMultiprocessor = device.max_threads_per_sm;
    device_.regsPerBlock = device_.regsPerMultiprocessor = device.registers_per_sm;
    device_.warpSize = 32;
    device_.numSms = device.sm_count;
    device_.sharedMemPerBlock = 48 << 10;
    device_.sharedMemPerMultiprocessor = static_cast<std::size_t>(device.shared_bytes_per_sm);
    device_.reservedSharedMemPerBlock =
        static_cast<std::size_t>(device.reserved_shared_bytes_per_block);
    device_.sharedMemPerBlockOptin =
        device.architecture < 70
            ? device_.sharedMemPerBlock
            : device_.sharedMemPerMultiprocessor - device_.reservedSharedMemPerBlock;
    kernel_.maxThreadsPerBlock = device.max_threads_per_block;
    kernel_.numRegs = registers;
    kernel_.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    kernel_.maxDynamicSharedSizeBytes = device_.sharedMemPerBlockOptin;
    kernel_.numBlockBarriers = 1;
  }

  [[nodiscard]] int blocks(int threads, int shared_bytes) const {
    cudaOccResult result{};
    const auto status = cudaOccMaxActiveBlocksPerMultiprocessor(
        &result, &device_, &kernel_, &state_, threads, static_cast<std::size_t>(shared_bytes));
    return status == CUDA_OCC_SUCCESS ? result.activeBlocksPerMultiprocessor : -1;
  }

  [[nodiscard]] std::pair<int, std::int64_t> best_block_and_grid(int shared_bytes) const {
    int block = -1;
    int grid = -1;
    cudaOccMaxPotentialOccupancyBlockSize(&grid, &block, &device_, &kernel_, &state_,
                                          static_cast<std::size_t>(shared_bytes));
    return {block, grid};
  }

 private:
  cudaOccDeviceProp device_;
  cudaOccFuncAttributes kernel_;
  cudaOccDeviceState state_;
};

TEST(Occupancy, EqualsTheToolkitsCalculator) {
  for (const int number : {30, 35, 50, 52, 53, 60,  61,  62,  70,  72,  75,
                           80, 86, 87, 89, 90, 100, 101, 103, 110, 120, 121}) {
    const std::string architecture = "sm_" + std::to_string(number);
    if (Toolkit(DeviceProperties::of(architecture), 32).blocks(32, 0) < 0)
      continue;  // It is too new for that.
    const OccupancyAnalyzer analyzer(DeviceProperties::of(architecture));
    const DeviceProperties& device = analyzer.device();
    const int most = device.shared_bytes_per_sm - device.reserved_shared_bytes_per_block;
    for (int registers = 16; registers <= 255; registers += registers % 8 < 1 ? 1 : 7) {
      const Toolkit toolkit(device, registers);
      for (const int shared :
           {0, 1, 2049, 4224, 6273, 9000, 21800, 49152, 50177, most / 2, most, most + 1}) {
        for (int threads = 1; threads <= 1025; ++threads) {
          const int blocks = jit::cuda::residency(device, {registers, shared}, threads).blocks;
          if (blocks == toolkit.blocks(threads, shared)) continue;
          FAIL() << architecture << ", " << threads << " threads, " << registers << " registers, "
                 << shared << " bytes: " << blocks << " blocks, not "
                 << toolkit.blocks(threads, shared);
        }
        const Occupancy answer = analyzer.analyze({registers, shared}, 96);
        ASSERT_EQ(answer.max_active_blocks, toolkit.blocks(96, shared));
        ASSERT_EQ(std::pair(answer.best_block_size, answer.min_grid_size),
                  toolkit.best_block_and_grid(shared));
      }
    }
  }
}

#else

TEST(Occupancy, EqualsTheToolkitsCalculator) { need_gpu(); }

#endif

TEST(Occupancy, RegistersAreGrantedByWarpAndPartition) {
  const Occupancy six = occupancy("sm_90", 256, 36);
  EXPECT_EQ(DeviceProperties::of("sm_90a").architecture, 90);
  EXPECT_EQ(six.to_string(),
            "theoretical occupancy 75.0%: 6 of at most 32 blocks per SM\n"
            "a block of 256 threads takes 10240 registers (36 per thread) and 1024 bytes of shared "
            "memory\n"
            "local memory 0 bytes per thread, constant memory 0 bytes\n"
            "limited by registers: 61440 of 65536\n"
            "best block size 768, of which 264 fill the device\n");
  const Occupancy none = occupancy("sm_90", 800, 80);
  EXPECT_EQ(none.max_active_blocks, 0);
  EXPECT_THAT(none.limits, ElementsAre(FieldsAre(Factor::registers, 71680, 65536)));
}

TEST(Occupancy, EveryLimitingFactorIsGivenWithItsUseAndLimit) {
  EXPECT_THAT(occupancy("sm_80", 128, 16, 40000).limits,
              ElementsAre(FieldsAre(Factor::shared_memory, 4 * 41088, 167936)));
  EXPECT_THAT(occupancy("sm_80", 1025, 16).limits,
              ElementsAre(FieldsAre(Factor::threads_per_block, 1025, 1024)));
  EXPECT_THAT(occupancy("sm_86", 32, 16).limits,
              ElementsAre(FieldsAre(Factor::blocks_per_sm, 16, 16)));
  EXPECT_THAT(occupancy("sm_86", 1024, 16).limits,
              ElementsAre(FieldsAre(Factor::warp_allocation, 32, 48)));
  EXPECT_THAT(occupancy("sm_90", 64, 32).limits,
              ElementsAre(FieldsAre(Factor::registers, 65536, 65536),
                          FieldsAre(Factor::blocks_per_sm, 32, 32),
                          FieldsAre(Factor::warp_allocation, 64, 64)));
}

TEST(Occupancy, AnswersAreRememberedWithinABound) {
  const OccupancyAnalyzer analyzer(DeviceProperties::of("sm_90"));
  for (int i = 0; i < 3; ++i)
    EXPECT_EQ(analyzer.analyze({.registers = 64, .local_bytes = i / 2}, 256).kernel.local_bytes,
              i / 2);
  EXPECT_EQ(analyzer.cache_size(), 2);
  for (int shared = 0; shared < 5000; ++shared) std::ignore = analyzer.analyze({32, shared}, 256);
  EXPECT_EQ(analyzer.cache_size(), 4096);
  analyzer.clear_cache();
  EXPECT_EQ(analyzer.cache_size(), 0);
  EXPECT_EQ(analyzer.analyze({64}, 256).max_active_blocks, 4);
  EXPECT_EQ(analyzer.cache_size(), 1);
}

TEST(Occupancy, BadFiguresAreNamed) {
  constexpr ErrorCode code = ErrorCode::invalid_argument;
  EXPECT_TRUE(fails(code, {"\"sm_42\"", "sm_75, sm_80"}, [] { occupancy("sm_42", 32, 32); }));
  EXPECT_TRUE(fails(code, {"threads is 0"}, [] { occupancy("sm_90", 0, 32); }));
  EXPECT_TRUE(fails(code, {"registers is 256", "0 to 255"}, [] { occupancy("sm_90", 32, 256); }));
  EXPECT_TRUE(fails(code, {"shared_bytes is -1"}, [] { occupancy("sm_90", 32, 32, -1); }));
  EXPECT_TRUE(fails(code, {"sm_count is 0"},
                    [] { const OccupancyAnalyzer analyzer({.architecture = 90}); }));
}

}  // namespace
}  // namespace kfuse::test
