#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>

namespace kfuse::command {

/// Once the work has taken a second, a thread shows its stage and its time on the error stream: in
/// one line on a terminal, and otherwise in a new one every few seconds.
class Progress {
 public:
  Progress();

  void set(const std::string& stage, std::int64_t done = 0, std::int64_t total = 1);

 private:
  void show_until(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any ending_;
  std::string text_;
  std::jthread thread_;
};

}  // namespace kfuse::command
