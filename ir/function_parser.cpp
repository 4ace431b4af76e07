#include "ir/fail.hpp"
#include "ir/function_text.hpp"
#include "ir/types.hpp"

#include <charconv>
#include <optional>
#include <unordered_map>

namespace kfuse::ir {
namespace {

constexpr std::string_view spaces = " \t\r\n";
constexpr std::string_view ends_of_words = " \t\r\n#\"()[]{},:=@";
constexpr int deepest_list = 4;

template <class Number>
std::optional<Number> number_in(std::string_view word) {
  Number number{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc() && end == word.end() ? std::optional(number) : std::nullopt;
}

class FunctionParser {
 public:
  explicit FunctionParser(std::string_view text) : text_(text), rest_(text) { advance(); }

  Function parse() {
    expect("program");
    expect("(");
    until(")", [&] { parameter(); });
    expect("{");
    while (accept("constant")) function_.constants.push_back(declare([&] { return tensor(); }));
    while (accept("external")) {
      function_.externals.push_back(
          declare([&] { return Example{.kind = Example::Kind::external, .name = string()}; }));
    }
    while (!accept("return")) statement();
    until("}", [&] { function_.results.push_back(use()); });
    if (!token_.empty()) refuse("the end");
    return std::move(function_);
  }

  [[nodiscard]] std::ptrdiff_t line() const {
    return 1 + std::ranges::count(
                   text_.substr(0, static_cast<std::size_t>(last_.data() - text_.data())), '\n');
  }

 private:
  /// A token is a word, a mark, or a string with its quotes. It is empty at the end.
  std::string_view advance() {
    const auto skip = [&](std::size_t count) {
      rest_.remove_prefix(std::min(count, rest_.size()));
    };
    for (skip(rest_.find_first_not_of(spaces)); rest_.starts_with('#');
         skip(rest_.find_first_not_of(spaces)))
      skip(rest_.find('\n'));
    std::size_t length = std::max<std::size_t>(rest_.find_first_of(ends_of_words), 1);
    if (rest_.starts_with('"')) {
      while (length < rest_.size() && rest_[length] != '"')
        length += rest_[length] == '\\' ? 2U : 1U;
      ++length;
    }
    last_ = std::exchange(token_, rest_.substr(0, length));
    skip(length);
    return last_;
  }

  [[noreturn]] void refuse(std::string_view wanted) {
    last_ = token_;
    fail(ErrorCode::invalid_argument, "{} was expected, and {} was found", wanted,
         token_.empty() ? "the end" : token_.substr(0, 40));
  }

  bool accept(std::string_view token) { return token_ == token && (advance(), true); }
  void expect(std::string_view token) {
    if (!accept(token)) refuse(fmt::format("`{}`", token));
  }

  /// Items between commas.
  void until(std::string_view end, const auto& item) {
    if (accept(end)) return;
    for (item(); accept(",");) item();
    expect(end);
  }

  template <class Number>
  Number number() {
    const std::optional<Number> found = number_in<Number>(token_);
    if (!found) refuse(std::integral<Number> ? "an integer" : "a number");
    advance();
    return *found;
  }

  std::string string() {
    if (!token_.starts_with('"')) refuse("a string");
    std::string text;
    for (std::size_t i = 1; i + 1 < token_.size(); ++i) text += token_[token_[i] == '\\' ? ++i : i];
    advance();
    return text;
  }

  Example tensor() {
    const auto& names = kfuse::detail::dtype_names;
    const auto* found = std::ranges::find(names, token_);
    if (found == names.end()) refuse("a dtype");
    advance();
    Example value{.dtype = static_cast<DType>(found - names.begin())};
    expect("[");
    until("]", [&] { value.shape.push_back(number<std::int64_t>()); });
    if (!accept("on")) return value;
    expect("cuda");
    expect(":");
    value.device = Device::cuda(number<int>());
    return value;
  }

  std::string_view name() {
    if (!token_.starts_with('%')) refuse("a value, such as %0,");
    return advance();
  }

  Variable define(std::string_view new_name, Example value) {
    const Variable id = function_.add(std::move(value));
    if (!ids_.emplace(new_name, id).second)
      fail(ErrorCode::invalid_argument, "{} is made twice", new_name);
    return id;
  }

  Variable use() {
    const auto found = ids_.find(name());
    if (found == ids_.end()) fail(ErrorCode::invalid_argument, "{} has not been made", last_);
    return found->second;
  }

  Variable declare(const auto& example) {
    const std::string_view new_name = name();
    expect(":");
    return define(new_name, example());
  }

  void parameter() {
    bool is_size = false;
    const Variable id = declare([&] {
      is_size = accept("size");
      if (!is_size) return tensor();
      expect("=");
      return Example{.kind = Example::Kind::size, .number = number<std::int64_t>()};
    });
    if (!is_size && !function_.sizes.empty())
      fail(ErrorCode::invalid_argument, "the tensors have to come before the sizes");
    (is_size ? function_.sizes : function_.inputs).push_back(id);
  }

  Scalar scalar() {
    if (token_ == "true" || token_ == "false") return advance() == "true";
    if (number_in<std::int64_t>(token_)) return number<std::int64_t>();
    if (number_in<std::uint64_t>(token_)) return number<std::uint64_t>();
    if (!accept("complex")) return number<double>();
    expect("(");
    const auto real = number<double>();
    expect(",");
    const auto imaginary = number<double>();
    expect(")");
    return std::complex(real, imaginary);
  }

  Argument argument(int depth) {
    if (token_.starts_with('%')) return {use()};
    if (token_.starts_with('"')) return {string()};
    if (accept("none")) return {};
    if (depth < deepest_list && accept("[")) return {arguments("]", depth + 1)};
    return {scalar()};
  }

  Argument::List arguments(std::string_view end, int depth) {
    Argument::List list;
    until(end, [&] { list.push_back(argument(depth)); });
    return list;
  }

  void statement() {
    std::vector<std::string_view> names;
    if (token_.starts_with('%')) until("=", [&] { names.push_back(name()); });
    if (token_.empty() || token_ == "}") refuse("an op or `return`");
    Statement made{&Signature::named(advance())};
    expect("(");
    made.arguments = arguments(")", 0);
    if (accept("@")) made.label = string();
    for (const std::string_view each : names) made.results.push_back(define(each, {}));
    function_.body.push_back(std::move(made));
  }

  std::string_view text_;
  std::string_view rest_;
  std::string_view token_ = text_.substr(0, 0);
  std::string_view last_;
  Function function_;
  std::unordered_map<std::string_view, Variable> ids_;
};

}  // namespace

Function parse_function(std::string_view text) {
  FunctionParser parser(text);
  try {
    return parser.parse();
  } catch (const Error& error) {
    fail(ErrorCode::invalid_argument, "Program: line {}: {}", parser.line(), error.what());
  }
}

}  // namespace kfuse::ir
