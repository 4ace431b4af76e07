#include "tests/support/support.hpp"

#include "ir/interpreter.hpp"
#include "ir/types.hpp"
#include "jit/cpu/backend.hpp"
#include "jit/cpu/threads.hpp"
#include "runtime/lazy/evaluate.hpp"
#include "runtime/lazy/record.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <thread>

namespace kfuse::test {
namespace {

// The tests count compilations.
[[maybe_unused]] const int no_disk_cache = setenv("KFUSE_CACHE_DIR", "", 1);
// Each test is a new process, whose first launches would otherwise all stay on one thread.
[[maybe_unused]] const int threads_from_the_start = jit::cpu::Threads(2, {}).count_for(1 << 30, 2);

template <class T>
void put(std::byte* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

std::uint16_t float16_bits(double value) {
  const double size = std::abs(value);
  int bits = std::isnan(value) ? 0x7e00 : 0x7c00;
  if (std::isfinite(value)) {
    const int exponent = size < 0x1p-14 ? -14 : std::ilogb(size);
    bits = ((exponent + 14) << 10) + static_cast<int>(std::ldexp(size, 10 - exponent));
  }
  return static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0));
}

void write_element(DType dtype, std::byte* address, ir::Number number) {
  const auto single = static_cast<float>(number.real);
  switch (dtype) {
    case DType::float64: return put(address, number.real);
    case DType::float32: return put(address, single);
    case DType::bfloat16:
      return put(address, static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(single) >> 16));
    case DType::float16: return put(address, float16_bits(number.real));
    default: std::memcpy(address, &number.integer, size_of(dtype));
  }
}

Contents contents_of(DType dtype, const Shape& shape, const ir::Numbers& elements) {
  Contents contents{dtype, shape};
  for (const ir::Number& element : elements) {
    if (ir::is_float(contents.dtype)) {
      contents.reals.push_back(element.real);
    } else {
      contents.integers.push_back(static_cast<std::int64_t>(element.integer));
    }
  }
  return contents;
}

/// The bytes that a tensor on a GPU lies in, and where element 0 is among them. It runs no kernel.
std::pair<std::vector<std::byte>, std::size_t> fetch(const Tensor& tensor, const MemoryView& view) {
  auto* data = static_cast<std::byte*>(view.data);
  const ir::Region region(view.shape, view.dtype, {data, view.strides});
  std::vector<std::byte> bytes(region.end - region.begin);
  const std::size_t lead = region.first - region.begin;
  runtime::context_beside("", tensor).queue->copy_to_host(bytes.data(), data - lead, bytes.size());
  return {std::move(bytes), lead};
}

}  // namespace

bool is_exhaustive() { return std::getenv("KFUSE_TEST_EXHAUSTIVE") != nullptr; }

std::string name_of(Machine machine) {
  return std::array{"host", "baseline", "wide", "cuda"}.at(static_cast<std::size_t>(machine));
}

Engine make_engine(Machine machine, const FusionConfig& config, EngineOptions options) {
  jit::cpu::Target target = jit::cpu::host_target();
  if (machine == Machine::wide) target.lanes = 16;
  if (machine == Machine::baseline) {
    target = target.isa == jit::cpu::Isa::neon ? jit::cpu::Target{"generic", "", target.isa}
                                               : jit::cpu::Target{"x86-64"};
    target.core_cache_bytes = 2 << 10;
  }
  if (machine == Machine::cuda && why_no_gpu() == nullptr) options.device = Device::cuda();
#if defined(KFUSE_THREAD_SANITIZER)
  // The sanitizer cannot see how TBB orders its threads, so it would report every launch.
  const auto on_new_threads = [](int count, const std::function<void(int)>& body) {
    std::vector<std::jthread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
  };
  if (!options.parallel_for.run)
    options.parallel_for = {options.threads > 0 ? options.threads : 2, on_new_threads};
#endif
  runtime::Environment given = runtime::read_environment();
  // Most tests compare with fusion off, whose kernels are the same in all of them.
  if (const char* shared = std::getenv("KFUSE_TEST_CACHE_DIR");
      shared != nullptr && !config.enabled)
    given.cache_dir = shared;
  return runtime::Handles::engine(
      std::make_shared<runtime::EngineState>(config,
                                             runtime::Environment{.cuda_driver = given.cuda_driver,
                                                                  .nvrtc = given.nvrtc,
                                                                  .cublaslt = given.cublaslt,
                                                                  .cudnn = given.cudnn,
                                                                  .cache_dir = given.cache_dir},
                                             options, jit::cpu::make_backend(options, target)));
}

Tensor Inputs::values(const std::vector<double>& numbers, const Shape& shape, DType dtype) {
  ir::Numbers elements;
  for (const double number : numbers)
    elements.push_back(ir::convert({.real = number}, DType::float64, dtype));
  return exactly(contents_of(dtype, shape, elements));
}

Tensor Inputs::exactly(const Contents& contents) {
  const auto& [dtype, shape, reals, integers] = contents;
  std::vector<std::byte> bytes(static_cast<std::size_t>(ir::element_count(shape)) * size_of(dtype));
  for (std::size_t i = 0; i < reals.size() + integers.size(); ++i) {
    write_element(dtype, &bytes.at(i * size_of(dtype)),
                  reals.empty() ? ir::Number{.integer = integers[i]}
                                : ir::Number{ir::round_to(dtype, reals[i])});
  }
  if (engine.context().device() != Device::cpu()) return engine.tensor(bytes.data(), dtype, shape);
  guard_the_end_ = !guard_the_end_;
  Tensor tensor = guarded(engine, shape, dtype, guard_the_end_);
  std::ranges::copy(bytes, static_cast<std::byte*>(tensor.memory().data));
  return lazy_ ? runtime::record_contiguous(std::move(tensor)) : tensor;
}

Tensor Inputs::random(const Shape& shape, DType dtype) {
  std::vector<double> numbers(static_cast<std::size_t>(ir::element_count(shape)));
  std::normal_distribution<double> normal(0, ir::is_integer(dtype) ? 20 : 1);
  for (double& number : numbers)
    number = dtype == DType::bool_ ? static_cast<double>(generator_() % 2) : normal(generator_);
  return values(numbers, shape, dtype);
}

Contents read(const Tensor& tensor) {
  MemoryView view = tensor.memory();
  std::pair<std::vector<std::byte>, std::size_t> fetched;
  if (tensor.device() != Device::cpu() && tensor.size() > 0) {
    fetched = fetch(tensor, view);
    view.data = &fetched.first[fetched.second];
  }
  ir::Numbers elements;
  for (std::int64_t flat = 0, count = tensor.size(); flat < count; ++flat) {
    std::int64_t offset = 0;
    std::int64_t rest = flat;
    for (std::size_t axis = view.shape.size(); axis-- > 0; rest /= view.shape[axis]) {
      offset += rest % view.shape[axis] * view.strides[axis];
    }
    const auto* address = static_cast<const std::byte*>(view.data) +
                          offset * static_cast<std::int64_t>(size_of(view.dtype));
    elements.push_back(ir::read_element(view.dtype, address));
  }
  return contents_of(view.dtype, view.shape, elements);
}

std::vector<double> numbers(const Tensor& tensor) {
  Contents contents = read(tensor);
  for (const std::int64_t integer : contents.integers)
    contents.reals.push_back(static_cast<double>(integer));
  return contents.reals;
}

std::vector<Contents> interpret(const Tensors& tensors) {
  std::vector<runtime::Target> targets;
  targets.reserve(tensors.size());
  for (const Tensor& tensor : tensors) targets.push_back({&runtime::Handles::node("", tensor)});
  runtime::Subgraph subgraph;
  {
    runtime::ContextState& context = *targets[0].node->context;
    std::unique_lock<std::mutex> lock(context.mutex);
    runtime::find_when_free(context, lock, subgraph, targets, false);
    subgraph.extract(context, targets, false);
  }
  std::vector<const std::byte*> addresses;
  addresses.reserve(subgraph.entries.size());
  std::vector<std::vector<std::byte>> fetched;
  for (const runtime::Entry& entry : subgraph.entries) {
    addresses.push_back(entry.node->storage.placement.data);
    if (entry.node->context->device == Device::cpu() || addresses.back() == nullptr) continue;
    const Tensor input = runtime::Handles::share(*entry.node);
    auto [bytes, lead] = fetch(input, input.memory());
    addresses.back() = &fetched.emplace_back(std::move(bytes))[lead];
  }
  const std::vector<ir::Numbers> values = ir::interpret(subgraph.bound.graph, addresses);
  std::vector<Contents> results;
  results.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    results.push_back(
        tensors[i].is_evaluated()
            ? read(tensors[i])
            : contents_of(tensors[i].dtype(), tensors[i].shape(), values[targets[i].node->slot]));
  }
  return results;
}

double last_place(DType dtype, double value) {
  const int bits = dtype == DType::float16    ? 10
                   : dtype == DType::bfloat16 ? 7
                   : dtype == DType::float32  ? 23
                                              : 52;
  const int lowest = dtype == DType::float16 ? -14 : dtype == DType::float64 ? -1022 : -126;
  return std::ldexp(1.0, std::max(value == 0 ? lowest : std::ilogb(value), lowest) - bits);
}

testing::AssertionResult agree(const Contents& actual, const Contents& expected,
                               Tolerance tolerance) {
  const auto differs = [](std::size_t i, auto got, auto wanted) {
    return testing::AssertionFailure() << fmt::format("element {} is {}, not {}", i, got, wanted);
  };
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    return testing::AssertionFailure()
           << actual.dtype << actual.shape << " is not " << expected.dtype << expected.shape;
  }
  for (std::size_t i = 0; i < expected.integers.size(); ++i) {
    if (actual.integers[i] != expected.integers[i])
      return differs(i, actual.integers[i], expected.integers[i]);
  }
  for (std::size_t i = 0; i < expected.reals.size(); ++i) {
    const double got = actual.reals[i];
    const double wanted = expected.reals[i];
    if (std::isnan(got) && std::isnan(wanted)) continue;
    if (got == wanted && (tolerance.ulps > 0 || std::signbit(got) == std::signbit(wanted)))
      continue;
    const bool close = tolerance.ulps > 0 && std::isfinite(wanted) &&
                       std::abs(got - wanted) <=
                           tolerance.ulps * last_place(expected.dtype,
                                                       std::max(std::abs(wanted), tolerance.floor));
    if (!close) return differs(i, got, wanted);
  }
  return testing::AssertionSuccess();
}

// With no pool, each buffer is an allocation of its own, whose uses and traffic the stand-in sees.
Checked::Checked(Machine machine)
    : engine(machine == Machine::cuda ? make_engine(machine, {}, {.pool_max_bytes = 0})
                                      : make_engine(machine)),
      unfused(make_engine(machine, FusionConfig::disabled())),
      in(engine),
      oracle_(make_engine(Machine::host, FusionConfig{}.with_max_pending_ops(INT64_MAX))) {}

FusionStatsSnapshot Checked::check(const Program& program, Tolerance tolerance, bool bit_for_bit) {
  Inputs for_oracle(oracle_, true);
  Inputs for_fused(engine);
  Inputs for_unfused(unfused);
  const std::vector<Contents> expected = interpret(program(for_oracle));
  engine.reset_stats();
  const Tensors together = program(for_fused);
  engine.eval(together);
  const FusionStatsSnapshot stats = engine.stats();
  const Tensors apart = program(for_unfused);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(agree(read(together[i]), expected[i], tolerance)) << "fused, result " << i;
    EXPECT_TRUE(agree(read(apart[i]), expected[i], tolerance)) << "unfused, result " << i;
    if (bit_for_bit) {
      EXPECT_TRUE(agree(read(together[i]), read(apart[i]))) << "fusion changed result " << i;
    }
  }
  return stats;
}

std::string Checked::explain(const Program& program) {
  Inputs inputs(engine);
  return engine.explain(program(inputs));
}

testing::AssertionResult fails(ErrorCode code, const std::vector<std::string>& parts,
                               const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.code() != code) return testing::AssertionFailure() << "wrong code for: " << message;
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos)
        return testing::AssertionFailure() << "no \"" << part << "\" in: " << message;
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

EngineOptions CountingAllocator::options() {
  const auto allocate = [this](std::size_t bytes, std::size_t alignment) -> void* {
    if (failures_after == 0) return nullptr;
    if (failures_after > 0) --failures_after;
    requests.push_back(bytes);
    live_bytes += static_cast<std::int64_t>(bytes);
    void* memory = nullptr;
    return posix_memalign(&memory, alignment, bytes) == 0 ? memory : nullptr;
  };
  const auto deallocate = [this](void* memory, std::size_t bytes) {
    live_bytes -= static_cast<std::int64_t>(bytes);
    std::free(memory);
  };
  return {.allocator = {allocate, deallocate}};
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(OnEveryBackend);  // A build may have few files.
INSTANTIATE_TEST_SUITE_P(, OnEveryBackend, all_machines,
                         [](const auto& each) { return name_of(each.param); });

}  // namespace kfuse::test
