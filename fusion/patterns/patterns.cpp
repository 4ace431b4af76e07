#include "fusion/patterns/patterns.hpp"

#include "fusion/patterns/matcher.hpp"

#include <algorithm>

namespace kfuse::fusion {
namespace {

using ir::Op;

Form call(Op op, const Form& a) { return form_of(op, {a}); }
Form operator+(const Form& a, const Form& b) { return form_of(Op::add, {a, b}); }
Form operator-(const Form& a, const Form& b) { return form_of(Op::subtract, {a, b}); }
Form operator*(const Form& a, const Form& b) { return form_of(Op::multiply, {a, b}); }
Form operator/(const Form& a, const Form& b) { return form_of(Op::divide, {a, b}); }

Form scaled(const Form& a) { return one_of({a * scalar(), a / scalar()}); }
Form squared(const Form& a) { return one_of({call(Op::square, a), a * a}); }
Form average(const Form& a) { return one_of({call(Op::mean, a), scaled(call(Op::sum, a))}); }
Form over(const Form& a, const Form& b) {
  return one_of({a / b, a * call(Op::reciprocal, b), a * (scalar() / b)});
}

Form shifted() { return one_of({subject() - call(Op::max, subject()), subject()}); }
Form exponentials() { return call(Op::exp, shifted()); }

Form softmax() { return over(exponentials(), call(Op::sum, exponentials())); }

Form log_softmax() {
  const Form log_sum = call(Op::log, call(Op::sum, exponentials()));
  const Form top = call(Op::max, subject());
  return one_of({shifted() - log_sum, subject() - (log_sum + top), (subject() - log_sum) - top,
                 call(Op::log, softmax())});
}

/// `centred` over the root of `variance`, with or without a weight and a bias.
Form normalized(const Form& centred, const Form& variance) {
  const Form padded = one_of({variance + scalar(), variance});
  const Form root = one_of({call(Op::sqrt, padded), call(Op::sqrt, variance) + scalar()});
  const auto unit = [&](const Form& a) {
    return one_of(
        {over(a, root), a * call(Op::rsqrt, padded), a * form_of(Op::pow, {padded, scalar()})});
  };
  const Form weighted = one_of({unit(centred) * anything(), unit(centred * anything())});
  return one_of({weighted + anything(), weighted, unit(centred)});
}

Form layer_norm() {
  const Form x = subject();
  const Form centred = x - average(x);
  return normalized(centred, one_of({average(squared(centred)), call(Op::var, x),
                                     average(squared(x)) - squared(average(x))}));
}

Form rms_norm() { return normalized(subject(), average(squared(subject()))); }

Form gelu() {
  const Form x = subject();
  const Form cube = one_of({call(Op::cube, x), squared(x) * x});
  const Form inner = one_of({scaled(x + one_of({scaled(cube), scaled(x) * x * x})),
                             scaled(x) * (scalar() + one_of({scaled(squared(x)), scaled(x) * x}))});
  const Form gate = scalar() + one_of({call(Op::erf, scaled(x)), call(Op::tanh, inner)});
  return one_of({scaled(x) * gate, x * scaled(gate), scaled(x * gate)});
}

Form silu() {
  const Form x = subject();
  const Form minus_x = one_of({call(Op::negative, x), scalar() - x});
  return one_of({x * call(Op::sigmoid, x), over(x, scalar() + call(Op::exp, minus_x))});
}

struct Pattern {
  std::string_view name;
  Form form;
};

const std::vector<Pattern>& patterns() {
  const auto named = [](Op op, const Form& spelled_out) {
    return one_of({call(op, anything()), spelled_out});
  };
  // Never destroyed, so that another thread may still be planning while the process exits.
  static const auto* const all = new std::vector<Pattern>{
      {"log_softmax", named(Op::log_softmax, log_softmax())},
      {"softmax", named(Op::softmax, softmax())},
      {"layer_norm", named(Op::layer_norm, layer_norm())},
      {"rms_norm", named(Op::rms_norm, rms_norm())},
      {"gelu", named(Op::gelu, named(Op::gelu_tanh, gelu()))},
      {"silu", named(Op::silu, silu())},
  };
  return *all;
}

}  // namespace

std::vector<Match> detect_patterns(const ir::Structure& graph) {
  std::vector<Match> matches;
  std::vector<bool> claimed(graph.size());
  // Last op first, so that a chain is found with its weight and bias rather than without.
  for (ir::NodeId root = graph.size(); root-- > 0;) {
    if (claimed[root] || !graph[root].counted || graph[root].op == Op::astype) continue;
    for (const Pattern& pattern : patterns()) {
      std::optional<std::vector<ir::NodeId>> ops = match(graph, pattern.form, root);
      if (!ops || std::ranges::any_of(*ops, [&](ir::NodeId id) { return claimed[id]; })) continue;
      for (const ir::NodeId id : *ops) claimed[id] = true;
      matches.push_back({pattern.name, std::move(*ops)});
      break;
    }
  }
  std::ranges::reverse(matches);
  return matches;
}

}  // namespace kfuse::fusion
