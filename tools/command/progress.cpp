#include "tools/command/progress.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <iostream>

namespace kfuse::command {

Progress::Progress() : thread_([this](const std::stop_token& stop) { show_until(stop); }) {}

void Progress::set(const std::string& stage, std::int64_t done, std::int64_t total) {
  const std::lock_guard lock(mutex_);
  text_ = total > 1 ? fmt::format("{}: {} of {}", stage, done, total) : stage;
}

void Progress::show_until(const std::stop_token& stop) {
  using namespace std::chrono_literals;
  const bool is_terminal = isatty(STDERR_FILENO) == 1;
  const char* clear = is_terminal ? "\r\x1b[K" : "";
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  for (auto pause = 1000ms;
       !ending_.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); });
       pause = is_terminal ? 200ms : 3000ms) {
    std::cerr << fmt::format("{}{} ({} s){}", clear, text_,
                             (std::chrono::steady_clock::now() - start) / 1s,
                             is_terminal ? "" : "\n");
  }
  std::cerr << clear;
}

}  // namespace kfuse::command
