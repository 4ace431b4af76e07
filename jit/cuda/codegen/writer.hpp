#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>
#include <string_view>

namespace kfuse::jit::cuda {

/// Source text, indented for people who read a dump.
class Writer {
 public:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Args>(args)...);
    text_ += '\n';
  }

  /// `head { body }`
  void block(std::string_view head, const std::function<void()>& body) {
    line("{}{}{{", head, head.empty() ? "" : " ");
    ++depth_;
    body();
    --depth_;
    line("}}");
  }

  /// A loop that leaves no trace, so that the arrays which it indexes stay in registers.
  void unrolled(char variable, int count, const std::function<void()>& body) {
    line("#pragma unroll");
    block(fmt::format("for (int {0} = 0; {0} < {1}; ++{0})", variable, count), body);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace kfuse::jit::cuda
