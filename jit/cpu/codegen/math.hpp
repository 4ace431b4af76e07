#pragma once

// Transcendental functions on vectors of float32 or float64. The common float32 ones are inline
// polynomials, and the rest call SLEEF. A lane's result never depends on the other lanes.

#include "jit/cpu/codegen/builder.hpp"

#include <string_view>

namespace kfuse::jit::cpu::math {

/// A SLEEF function by its plain name, such as "sin".
Val library(std::string_view name, const Vals& args);

/// Rounded once, where the processor can.
Val multiply_add(Val a, Val b, Val c);
Val abs(Val x);
Val copysign(Val magnitude, Val sign);
Val fmod(Val a, Val b);
Val exp(Val x);
Val exp_nonpositive(Val x);
Val expm1(Val x);
Val log(Val x);
Val log1p(Val x);
Val sin(Val x);
Val cos(Val x);
Val tanh(Val x);
Val erf(Val x);
Val sigmoid(Val x);
Val silu(Val x);
Val gelu(Val x);
Val gelu_tanh(Val x);
Val softplus(Val x);

// These are made of the ones above, since SLEEF's own overflow early.
Val sinh(Val x);
Val cosh(Val x);
Val asinh(Val x);
Val acosh(Val x);
Val atanh(Val x);
Val logaddexp(Val a, Val b);
Val hypot(Val a, Val b);

}  // namespace kfuse::jit::cpu::math
