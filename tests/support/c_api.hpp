#pragma once

#include "tests/support/support.hpp"

#include <kfuse/kfuse.h>

namespace kfuse::test {

class CApi : public testing::Test {
 protected:
  CApi() { EXPECT_EQ(kfuse_engine_create(nullptr, nullptr, &engine), KFUSE_OK); }
  ~CApi() override {
    kfuse_engine_free(engine);
    for (kfuse_tensor* tensor : made) kfuse_tensor_free(tensor);
  }

  /// Calls a function whose last parameter gets a new tensor.
  kfuse_tensor* make(auto function, auto... args) {
    EXPECT_EQ(function(args..., &made.emplace_back()), KFUSE_OK) << kfuse_last_error();
    return made.back();
  }

  kfuse_tensor* floats(const std::vector<float>& values, const std::vector<std::int64_t>& shape) {
    return make(kfuse_tensor_create, engine, values.data(), KFUSE_FLOAT32, shape.data(),
                shape.size());
  }

  std::vector<float> values_of(const kfuse_tensor* tensor) {
    const kfuse_tensor* converted = make(kfuse_astype, tensor, KFUSE_FLOAT32);
    kfuse_view view{};
    EXPECT_EQ(kfuse_tensor_describe(converted, &view), KFUSE_OK);
    std::size_t count = 1;
    for (int axis = 0; axis < view.ndim; ++axis)
      count *= static_cast<std::size_t>(view.shape[axis]);
    std::vector<float> values(count);
    EXPECT_EQ(kfuse_tensor_read(converted, values.data(), 4 * count), KFUSE_OK)
        << kfuse_last_error();
    return values;
  }

  static testing::AssertionResult gives(kfuse_status status, kfuse_status expected,
                                        const std::string& part) {
    if (status == expected && std::string(kfuse_last_error()).find(part) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << status << ": " << kfuse_last_error();
  }

  kfuse_engine* engine = nullptr;
  std::vector<kfuse_tensor*> made;
};

}  // namespace kfuse::test
