// From PTX's text to a Program: names, literals, variables and control flow.
//
// No function is recursive, so each has its registers and its parameters at fixed places.

#include "tests/stand_in/ptx/statement.hpp"

#include <fmt/format.h>

#include <cctype>
#include <charconv>
#include <deque>
#include <map>
#include <optional>
#include <set>

namespace kfuse::stand_in::ptx {
namespace {

constexpr std::size_t shared_gap = 256;

[[noreturn]] void refuse(std::string_view what) {
  throw Fault(CUDA_ERROR_INVALID_PTX, fmt::format("the stand-in does not know this PTX: {}", what));
}

bool is_in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
         std::string_view("_%$.").find(c) != std::string_view::npos;
}

/// Words, strings and single marks.
std::deque<std::string_view> tokens_of(std::string_view text) {
  std::deque<std::string_view> tokens;
  for (std::size_t at = 0, end = 0; at < text.size(); at = end) {
    end = at + 1;
    if (text.substr(at, 2) == "//") {
      end = std::min(text.find('\n', at), text.size());
      continue;
    }
    if (text[at] == '"') end = text.find('"', end) + 1;
    while (is_in_word(text[at]) && end < text.size() &&
           (is_in_word(text[end]) || text.substr(end, 2) == "::"))
      end += text[end] == ':' ? 2U : 1U;
    if (std::isspace(static_cast<unsigned char>(text[at])) == 0)
      tokens.push_back(text.substr(at, end - at));
  }
  return tokens;
}

std::optional<Type> type_named(std::string_view name) {
  using Kind = Type::Kind;
  if (name == "pred") return Type{Kind::predicate, 1};
  static constexpr std::array<std::pair<std::string_view, Kind>, 5> kinds = {
      {{"bf", Kind::bfloat},
       {"b", Kind::bits},
       {"u", Kind::unsigned_},
       {"s", Kind::signed_},
       {"f", Kind::float_}}};
  for (const auto& [prefix, kind] : kinds) {
    for (const int width : {8, 16, 32, 64}) {
      if (name == fmt::format("{}{}", prefix, width)) return Type{kind, width};
      if (name == fmt::format("{}{}x2", prefix, width)) return Type{kind, width, 2};
    }
  }
  return std::nullopt;
}

void release(Warp& warp, Lanes /*lanes*/) { warp.release(); }

struct Function {
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  Row way_back = 0;
  int start = 0;
};

/// It takes three instructions: the arguments' copy, the jump, and the results' copy.
struct Call {
  std::size_t place;
  std::string_view callee;
  std::vector<std::uint64_t> results;
  std::vector<std::uint64_t> arguments;
};

class Decoder {
 public:
  explicit Decoder(std::string_view text) : tokens_(tokens_of(text)) {}

  Program run() {
    while (!tokens_.empty()) {
      if (take(".version") || take(".target") || take(".address_size")) {
        next();
      } else if (take(".entry") || tokens_.front() == ".func") {
        read_function(take(".func"));
      } else if (!take(".visible") && !take(".weak")) {
        read_variable();
        expect(";");
      }
    }
    for (const Call& call : calls_) link(call);
    return std::move(program_);
  }

 private:
  std::string_view next() {
    if (tokens_.empty()) refuse("it ends early");
    const std::string_view token = tokens_.front();
    tokens_.pop_front();
    return token;
  }
  bool take(std::string_view token) {
    return !tokens_.empty() && tokens_.front() == token && (next(), true);
  }
  void expect(std::string_view token) {
    if (!take(token)) refuse(fmt::format("{} where {} should be", next(), token));
  }

  std::uint64_t number() {
    const bool is_negative = take("-");
    std::string_view text = next();
    const bool is_hex =
        text.size() > 2 && text[0] == '0' && std::isalpha(static_cast<unsigned char>(text[1])) != 0;
    if (is_hex) text.remove_prefix(2);
    if (text.ends_with('U')) text.remove_suffix(1);
    std::uint64_t value = 0;
    if (std::from_chars(text.begin(), text.end(), value, is_hex ? 16 : 10).ptr != text.end())
      refuse(text);
    return is_negative ? -value : value;
  }

  Row literal(std::uint64_t value) {
    const auto [entry, is_new] = literals_.try_emplace(value, ~static_cast<Row>(literals_.size()));
    if (is_new) program_.literals.emplace_back().fill(value);
    return entry->second;
  }

  /// Outside a kernel's own list, a parameter is local memory.
  Variable read_variable(bool is_kernels = false) {
    const std::string_view kind = next();
    const std::size_t alignment = take(".align") ? number() : 8;
    const std::optional<Type> type = type_named(next().substr(1));
    if (!type) refuse(kind);
    const std::string_view name = next();
    const auto element = static_cast<std::size_t>(type->width / 8);
    std::size_t bytes = element;
    if (take("[")) bytes *= number(), expect("]");
    const auto after = [&](std::size_t end) {
      return Variable{(end + alignment - 1) / alignment * alignment, bytes};
    };
    Variable variable{};
    Space space = Space::constant;
    if (kind == ".shared") {
      space = Space::shared;
      variable = program_.shared.emplace_back(after(program_.shared_bytes() + shared_gap));
    } else if (kind == ".param" || kind == ".local") {
      space = is_kernels ? Space::parameter : Space::local;
      std::size_t& end = is_kernels ? program_.parameter_bytes : program_.local_bytes;
      variable = after(end);
      end = variable.offset + bytes;
    } else if (kind == ".global" || kind == ".const") {
      variable = after(program_.constants.size());
      program_.constants.resize(variable.offset + bytes);
      const bool has_values = take("=");
      const bool is_list = take("{");
      for (std::size_t at = 0; has_values && at < bytes && (at == 0 || take(",")); at += element) {
        const std::uint64_t value = number();
        std::memcpy(&program_.constants[variable.offset + at], &value, element);
      }
      if (is_list) expect("}");
    } else {
      refuse(kind);
    }
    addresses_[name] =
        std::uint64_t{static_cast<std::uint8_t>(space)} << space_shift | variable.offset;
    return variable;
  }

  std::vector<Variable> read_parameters(bool is_kernels) {
    std::vector<Variable> list;
    for (const bool more = take("("); more && !take(")"); take(","))
      list.push_back(read_variable(is_kernels));
    return list;
  }

  void read_function(bool is_called) {
    std::vector<Variable> results = read_parameters(false);
    const std::string_view name = next();
    const auto [entry, is_new] = functions_.try_emplace(name);
    Function& function = entry->second;
    if (is_new) function.way_back = program_.register_count++;
    function.results = std::move(results);
    function.parameters = read_parameters(!is_called);
    function.start = here();
    if (take(";")) return;
    if (!is_called) std::tie(program_.name, program_.entry) = std::pair(std::string(name), here());
    while (!take("{")) read_launch_directive();
    registers_ = {{"%tid.x", thread_index},
                  {"%ctaid.x", block_index},
                  {"%ntid.x", block_size},
                  {"%nctaid.x", grid_size},
                  {"%smid", sm_index}};
    read_body(is_called ? &function : nullptr);
  }

  void read_launch_directive() {
    const std::string_view name = next();
    if (name == ".explicitcluster") return;
    if (name != ".maxntid" && name != ".reqnctapercluster") refuse(name);
    std::uint64_t count = number();
    while (take(",")) count *= number();
    name == ".maxntid" ? void(program_.max_threads = static_cast<int>(count))
                       : void(program_.cluster = static_cast<unsigned>(count));
  }

  void read_body(const Function* called) {
    std::map<std::string_view, int> labels;
    jumps_.clear();
    // For each open block, the names that it declares, with the rows that they had outside it.
    std::vector<std::map<std::string_view, std::optional<Row>>> blocks(1);
    while (!blocks.empty()) {
      if (take("{")) {
        blocks.emplace_back();
      } else if (take("}")) {
        for (const auto& [name, outer] : blocks.back()) {
          registers_.erase(name);
          if (outer) registers_[name] = *outer;
        }
        blocks.pop_back();
      } else if (take(".reg") || take(".pragma")) {
        // A register gets its row when it is first used.
        while (!take(";")) {
          const std::string_view name = *declared_.insert(next()).first;
          const auto outer = registers_.extract(name);
          blocks.back().emplace(name, outer ? std::optional(outer.mapped()) : std::nullopt);
        }
      } else if (tokens_[0].starts_with('.')) {
        read_variable();
        expect(";");
      } else if (tokens_.at(1) == ":") {
        labels[next()] = here();
        next();
      } else {
        read_instruction(called);
      }
    }
    program_.code.push_back({[](Warp&, Lanes) {
      throw Fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a thread ran off the end of its code");
    }});
    for (const auto& [place, label] : jumps_) program_.code[place].target = labels.at(label);
  }

  Row read_value() {
    const std::string_view word = tokens_.at(0);
    if (word == "-" || std::isdigit(static_cast<unsigned char>(word[0])) != 0)
      return literal(number());
    next();
    if (const auto found = addresses_.find(word); found != addresses_.end())
      return literal(found->second);
    if (word == "WARP_SZ") return literal(warp_size);
    const std::string_view stem = word.substr(0, word.find_last_not_of("0123456789") + 1);
    if (!registers_.contains(word) && !declared_.contains(word) && !declared_.contains(stem))
      refuse(word);
    const auto [entry, is_new] = registers_.try_emplace(word, program_.register_count);
    program_.register_count += is_new ? 1 : 0;
    return entry->second;
  }

  Operand read_operand() {
    Operand operand;
    const bool is_list = take("{");
    const bool is_address = take("[");
    do {
      operand.rows.push_back(read_value());
    } while (take(is_list ? "," : "|"));
    if (is_address && take("+")) operand.offset = static_cast<std::int64_t>(number());
    if (is_list || is_address) expect(is_list ? "}" : "]");
    return operand;
  }

  std::vector<std::uint64_t> read_arguments() {
    std::vector<std::uint64_t> list;
    for (const bool more = take("("); more && !take(")"); take(","))
      list.push_back(addresses_.at(next()));
    take(",");
    return list;
  }

  static Action copying(const std::vector<std::uint64_t>& own, const std::vector<Variable>& theirs,
                        bool to_theirs) {
    return [own, theirs, to_theirs](Warp& warp, Lanes lanes) {
      for (std::size_t i = 0; i < own.size(); ++i) {
        const std::uint64_t other = (own[i] >> space_shift << space_shift) | theirs.at(i).offset;
        for_each_lane(lanes, [&](unsigned lane) {
          std::memcpy(warp.reach(to_theirs ? other : own[i], theirs[i].bytes, lane, true),
                      warp.reach(to_theirs ? own[i] : other, theirs[i].bytes, lane, false),
                      theirs[i].bytes);
        });
      }
    };
  }

  void read_call() {
    Call& call = calls_.emplace_back(program_.code.size());
    call.results = read_arguments();
    call.callee = next();
    take(",");
    call.arguments = read_arguments();
    expect(";");
    program_.code.resize(call.place + 3);
  }

  void link(const Call& call) {
    if (!functions_.contains(call.callee)) refuse(call.callee);
    const Function& callee = functions_[call.callee];
    const Action note = [row = callee.way_back, back = call.place + 2](Warp& warp, Lanes lanes) {
      for_each_lane(lanes, [&](unsigned lane) { warp.registers[row][lane] = back; });
    };
    program_.code[call.place] = {copying(call.arguments, callee.parameters, true)};
    program_.code[call.place + 1] = {.action = note, .flow = Flow::jump, .target = callee.start};
    program_.code[call.place + 2] = {copying(call.results, callee.results, false)};
  }

  /// Returns false unless it is about control.
  bool read_control(Statement& s, Instruction& made, const Function* called) {
    if (s.name == "bra") {
      made.flow = Flow::jump;
      jumps_.emplace_back(program_.code.size(), next());
    } else if (s.name == "ret") {
      made.flow = called != nullptr ? Flow::jump_back : Flow::end;
      made.target = called != nullptr ? called->way_back : 0;
    } else if (s.name == "barrier" && s.take("cluster") && s.take("aligned")) {
      // kfuse's kernels wait as soon as they have arrived.
      made.flow = s.take_one_of({"arrive", "wait"}) == 1 ? Flow::cluster_barrier : Flow::next;
      if (made.flow == Flow::next && !s.take("relaxed")) made.action = release;
    } else if (s.name == "fence" && s.take("cluster") &&
               s.take_one_of({"release", "acq_rel"}) >= 0) {
      s.take("sync_restrict::shared::cta");
      made.action = release;
    } else if (s.name == "bar" && s.modifiers == std::vector<std::string>{"sync"} && take("0")) {
      s.take("sync");
      made.flow = Flow::barrier;
    } else if (s.name == "mov" && tokens_.at(2) == "%clock64") {
      made.action = [to = read_value()](Warp& warp, Lanes lanes) {
        for_each_lane(lanes,
                      [&](unsigned lane) { warp.registers[to][lane] = warp.read_clock(lane); });
      };
      next(), next();
    } else {
      return false;
    }
    s.take("uni");
    expect(";");
    return true;
  }

  void read_instruction(const Function* called) {
    Instruction made;
    made.is_guarded = take("@");
    if (made.is_guarded) {
      made.runs_if = !take("!");
      made.guard = read_value();
    }
    const std::string_view mnemonic = next();
    Statement s = statement_for(mnemonic);
    if (s.name == "call" && !made.is_guarded) return read_call();
    if (!read_control(s, made, called)) {
      for (; !take(";"); take(",")) s.operands.push_back(read_operand());
      for (const auto action_for :
           {movement_action, conversion_action, integer_action, float_action}) {
        if (!made.action) made.action = action_for(s);
      }
      if (!made.action) refuse(mnemonic);
      if (s.name == "shfl" || s.name == "vote" || s.name == "bar") made.flow = Flow::shuffle;
    }
    if (!s.modifiers.empty()) refuse(mnemonic);
    program_.code.push_back(std::move(made));
  }

  static Statement statement_for(std::string_view mnemonic) {
    static auto& known = *new std::map<std::string, Statement, std::less<>>;
    if (const auto found = known.find(mnemonic); found != known.end()) return found->second;
    Statement s;
    for (std::size_t at = 0, end = 0; at < mnemonic.size(); at = end + 1) {
      end = std::min(mnemonic.find('.', at), mnemonic.size());
      const std::string_view part = mnemonic.substr(at, end - at);
      if (at == 0) {
        s.name = part;
      } else if (const std::optional<Type> type = type_named(part)) {
        s.types.push_back(*type);
      } else {
        s.modifiers.emplace_back(part);
      }
    }
    return known.emplace(mnemonic, std::move(s)).first->second;
  }

  [[nodiscard]] int here() const { return static_cast<int>(program_.code.size()); }

  std::deque<std::string_view> tokens_;
  Program program_;
  std::map<std::string_view, Function> functions_;
  std::set<std::string_view> declared_;
  std::map<std::string_view, Row> registers_;
  std::map<std::string_view, std::uint64_t> addresses_;
  std::map<std::uint64_t, Row> literals_;
  std::vector<std::pair<std::size_t, std::string_view>> jumps_;
  std::vector<Call> calls_;
};

}  // namespace

Program decode(std::string_view text) { return Decoder(text).run(); }

}  // namespace kfuse::stand_in::ptx
