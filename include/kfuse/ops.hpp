#pragma once

// The ops. Each checks its operands, throws on bad ones, and records itself to run later.
// Operands are taken by value, so a temporary is consumed and does not count as held.

#include <kfuse/export.hpp>
#include <kfuse/scalar.hpp>
#include <kfuse/shape.hpp>
#include <kfuse/tensor.hpp>

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

namespace kfuse {

/// A tensor or a plain number. At least one operand of an op must be a tensor.
class Operand {
 public:
  Operand(Tensor tensor) noexcept : tensor_(std::move(tensor)) {}
  Operand(Scalar scalar) noexcept : scalar_(scalar) {}
  Operand(Size size) : scalar_(size) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T value) : scalar_(value) {}
  template <class T>
  Operand(std::complex<T> value) : scalar_(value) {}

 private:
  friend struct runtime::Handles;

  Tensor tensor_;
  std::optional<Scalar> scalar_;
};

// Elementwise ops. Integers wrap, and a function such as `exp` computes an integer as float32.

// Written from detail/op_lists.hpp: begin.
KFUSE_API Tensor negative(Tensor x);           ///< -x.
KFUSE_API Tensor abs(Tensor x);                ///< The magnitude.
KFUSE_API Tensor sign(Tensor x);               ///< -1, 0 or 1, and NaN for NaN.
KFUSE_API Tensor square(Tensor x);             ///< x * x.
KFUSE_API Tensor reciprocal(Tensor x);         ///< 1 / x.
KFUSE_API Tensor floor(Tensor x);              ///< Rounds down.
KFUSE_API Tensor ceil(Tensor x);               ///< Rounds up.
KFUSE_API Tensor trunc(Tensor x);              ///< Rounds towards zero.
KFUSE_API Tensor round(Tensor x);              ///< Rounds to the nearest, and halves to even.
KFUSE_API Tensor logical_not(Tensor x);        ///< Whether x is zero.
KFUSE_API Tensor bitwise_invert(Tensor x);     ///< ~x.
KFUSE_API Tensor isnan(Tensor x);              ///< Whether x is NaN.
KFUSE_API Tensor isinf(Tensor x);              ///< Whether x is infinite.
KFUSE_API Tensor isfinite(Tensor x);           ///< Whether x is neither NaN nor infinite.
KFUSE_API Tensor exp(Tensor x);                ///< e to the power x.
KFUSE_API Tensor expm1(Tensor x);              ///< exp(x) - 1, accurate near 0.
KFUSE_API Tensor log(Tensor x);                ///< The natural logarithm.
KFUSE_API Tensor log1p(Tensor x);              ///< log(1 + x), accurate near 0.
KFUSE_API Tensor sqrt(Tensor x);               ///< The square root.
KFUSE_API Tensor rsqrt(Tensor x);              ///< 1 / sqrt(x).
KFUSE_API Tensor sin(Tensor x);                ///< The sine, of radians.
KFUSE_API Tensor cos(Tensor x);                ///< The cosine, of radians.
KFUSE_API Tensor tanh(Tensor x);               ///< The hyperbolic tangent.
KFUSE_API Tensor erf(Tensor x);                ///< The error function.
KFUSE_API Tensor sigmoid(Tensor x);            ///< 1 / (1 + exp(-x)).
KFUSE_API Tensor relu(Tensor x);               ///< maximum(x, 0).
KFUSE_API Tensor silu(Tensor x);               ///< x * sigmoid(x).
KFUSE_API Tensor softplus(Tensor x);           ///< log(1 + exp(x)), without overflow.
KFUSE_API Tensor tan(Tensor x);                ///< The tangent, of radians.
KFUSE_API Tensor asin(Tensor x);               ///< The inverse sine.
KFUSE_API Tensor acos(Tensor x);               ///< The inverse cosine.
KFUSE_API Tensor atan(Tensor x);               ///< The inverse tangent.
KFUSE_API Tensor sinh(Tensor x);               ///< The hyperbolic sine.
KFUSE_API Tensor cosh(Tensor x);               ///< The hyperbolic cosine.
KFUSE_API Tensor asinh(Tensor x);              ///< The inverse hyperbolic sine.
KFUSE_API Tensor acosh(Tensor x);              ///< The inverse hyperbolic cosine.
KFUSE_API Tensor atanh(Tensor x);              ///< The inverse hyperbolic tangent.
KFUSE_API Tensor log2(Tensor x);               ///< The logarithm to base 2.
KFUSE_API Tensor log10(Tensor x);              ///< The logarithm to base 10.
KFUSE_API Tensor signbit(Tensor x);            ///< Whether the sign is minus, as it is for -0.0.
KFUSE_API Tensor real(Tensor x);               ///< The real part.
KFUSE_API Tensor imag(Tensor x);               ///< The imaginary part.
KFUSE_API Tensor conj(Tensor x);               ///< The complex conjugate.
KFUSE_API Tensor add(Operand x1, Operand x2);  ///< x1 + x2.
KFUSE_API Tensor subtract(Operand x1, Operand x2);       ///< x1 - x2.
KFUSE_API Tensor multiply(Operand x1, Operand x2);       ///< x1 * x2.
KFUSE_API Tensor divide(Operand x1, Operand x2);         ///< x1 / x2, as floats.
KFUSE_API Tensor floor_divide(Operand x1, Operand x2);   ///< x1 // x2. An integer over 0 gives 0.
KFUSE_API Tensor remainder(Operand x1, Operand x2);      ///< x1 % x2, with the sign of x2.
KFUSE_API Tensor pow(Operand x1, Operand x2);            ///< x1 ** x2.
KFUSE_API Tensor minimum(Operand x1, Operand x2);        ///< The smaller, or NaN if either is.
KFUSE_API Tensor maximum(Operand x1, Operand x2);        ///< The larger, or NaN if either is.
KFUSE_API Tensor equal(Operand x1, Operand x2);          ///< x1 == x2.
KFUSE_API Tensor not_equal(Operand x1, Operand x2);      ///< x1 != x2.
KFUSE_API Tensor less(Operand x1, Operand x2);           ///< x1 < x2.
KFUSE_API Tensor less_equal(Operand x1, Operand x2);     ///< x1 <= x2.
KFUSE_API Tensor greater(Operand x1, Operand x2);        ///< x1 > x2.
KFUSE_API Tensor greater_equal(Operand x1, Operand x2);  ///< x1 >= x2.
KFUSE_API Tensor logical_and(Operand x1, Operand x2);    ///< Whether both are non-zero.
KFUSE_API Tensor logical_or(Operand x1, Operand x2);     ///< Whether either is non-zero.
KFUSE_API Tensor logical_xor(Operand x1, Operand x2);    ///< Whether just one is non-zero.
KFUSE_API Tensor bitwise_and(Operand x1, Operand x2);    ///< x1 & x2.
KFUSE_API Tensor bitwise_or(Operand x1, Operand x2);     ///< x1 | x2.
KFUSE_API Tensor bitwise_xor(Operand x1, Operand x2);    ///< x1 ^ x2.
KFUSE_API Tensor bitwise_left_shift(Operand x1, Operand x2);   ///< x1 << x2.
KFUSE_API Tensor bitwise_right_shift(Operand x1, Operand x2);  ///< x1 >> x2.
KFUSE_API Tensor atan2(Operand x1, Operand x2);                ///< The angle of the point (x2, x1).
KFUSE_API Tensor logaddexp(Operand x1, Operand x2);  ///< log(exp(x1) + exp(x2)), without overflow.
KFUSE_API Tensor hypot(Operand x1, Operand x2);      ///< sqrt(x1 * x1 + x2 * x2), without overflow.
KFUSE_API Tensor copysign(Operand x1, Operand x2);   ///< The magnitude of x1, with the sign of x2.
KFUSE_API Tensor nextafter(Operand x1,
                           Operand x2);  ///< The float32 or float64 next to x1, towards x2.
KFUSE_API Tensor make_complex(Operand x1, Operand x2);  ///< x1 + x2 * i, from two real numbers.
// Written from detail/op_lists.hpp: end.

/// Pass `std::nullopt` for no bound.
KFUSE_API Tensor clip(Tensor x, std::optional<Operand> min,
                      std::optional<Operand> max = std::nullopt);
KFUSE_API Tensor where(Tensor condition, Operand a, Operand b);
/// Float to integer saturates, and NaN gives 0.
KFUSE_API Tensor astype(Tensor x, DType dtype);
enum class Approximate : std::uint8_t { none, tanh };
KFUSE_API Tensor gelu(Tensor x, Approximate approximate = Approximate::none);

/// The same value, through which no gradient passes.
KFUSE_API Tensor stop_gradient(Tensor x);

/// The length of an axis, which a Program follows from run to run.
KFUSE_API Size extent(const Tensor& x, std::int64_t axis);

// Reductions.
KFUSE_API Tensor sum(Tensor x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
KFUSE_API Tensor mean(Tensor x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
KFUSE_API Tensor prod(Tensor x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
KFUSE_API Tensor max(Tensor x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
KFUSE_API Tensor min(Tensor x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
KFUSE_API Tensor any(Tensor x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
KFUSE_API Tensor all(Tensor x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no);
/// Divides by the count less `correction`.
KFUSE_API Tensor var(Tensor x, const Axes& axes = Axes::all(), KeepDims keep = KeepDims::no,
                     double correction = 0);
/// The first position of the extreme value or of a NaN. With no axis, in the flattened tensor.
KFUSE_API Tensor argmax(Tensor x, std::optional<std::int64_t> axis = std::nullopt,
                        KeepDims keep = KeepDims::no);
KFUSE_API Tensor argmin(Tensor x, std::optional<std::int64_t> axis = std::nullopt,
                        KeepDims keep = KeepDims::no);
KFUSE_API Tensor softmax(Tensor x, std::int64_t axis = -1);
KFUSE_API Tensor log_softmax(Tensor x, std::int64_t axis = -1);
/// Over the last axis, which is also the shape of `weight` and `bias`.
KFUSE_API Tensor layer_norm(Tensor x, std::optional<Tensor> weight = std::nullopt,
                            std::optional<Tensor> bias = std::nullopt, double eps = 1e-5);
KFUSE_API Tensor rms_norm(Tensor x, std::optional<Tensor> weight = std::nullopt, double eps = 1e-6);

/// As in NumPy: the last two axes are matrices and the others broadcast, and an operand of one axis
/// is a vector. Sums are taken in float32 or wider, with fused multiply-adds.
KFUSE_API Tensor matmul(Tensor a, Tensor b);
/// Each list has one number for all the axes of the image, or one for each.
struct ConvOptions {
  std::optional<Tensor> bias = std::nullopt;  ///< One for each channel of the result.
  Dims stride = 1;
  Dims padding = 0;                                  ///< Zeros at each end...
  std::optional<Dims> padding_after = std::nullopt;  ///< ...unless this gives those at the far one.
  Dims dilation = 1;
  std::int64_t groups = 1;
};
/// As PyTorch's conv1d, conv2d and conv3d: `x` is [batch, channels, image...], and `weight` is
/// [outputs, channels / groups, window...]. Either may have any strides.
KFUSE_API Tensor conv(Tensor x, Tensor weight, const ConvOptions& options = {});
/// The gradient of `conv` for its image. `weight` is [channels, outputs / groups, window...]. The
/// padding is taken off the result, and `output_padding` is added at its far ends.
KFUSE_API Tensor conv_transpose(Tensor x, Tensor weight, const ConvOptions& options = {},
                                const Dims& output_padding = 0);
/// With `yes` the queries are the last positions of the keys, and none sees a later one.
enum class Causal : std::uint8_t { no, yes };
/// `softmax(q @ k^T * scale + mask) @ v`, on axes [..., heads, positions, width]. Neighbouring
/// heads of `q` share one of `k` and `v`, if those have fewer. A bool mask is true for what is
/// seen, and a query that sees nothing gives zeros. The scale is by default 1 / sqrt(width).
KFUSE_API Tensor attention(Tensor q, Tensor k, Tensor v, std::optional<Tensor> mask = std::nullopt,
                           Causal causal = Causal::no, std::optional<double> scale = std::nullopt);

/// Which two 4-bit numbers share a byte, the low half first: neighbours, or one from each half of
/// their group, as in GGUF.
enum class Packing : std::uint8_t { pairs, halves };
/// Each element is `step * scale + offset`. An 8-bit value is its own step, and the step of a 4-bit
/// one is 8 less, from -8 to 7.
struct Quantized {
  Tensor values;  ///< int8 or uint8: [..., n], or with 4 bits [..., n / 2].
  Tensor scales;  ///< Floats: [..., groups] for equal groups along the last axis, or [...] for one.
  std::optional<Tensor> offsets = std::nullopt;  ///< As the scales.
  int bits = 8;
  Packing packing = Packing::pairs;
};
/// To the nearest step, with a scale for each group along the last axis, by default for each row.
KFUSE_API Quantized quantize(Tensor x, int bits = 8,
                             std::optional<std::int64_t> group_size = std::nullopt,
                             Packing packing = Packing::pairs);
/// As float32, or as float64 if the scales are.
KFUSE_API Tensor dequantize(const Quantized& weights);
/// `x @ dequantize(weights)^T`, in the dtype of `x`. The weights are unpacked in registers.
KFUSE_API Tensor quantized_matmul(Tensor x, const Quantized& weights);

// Scans: each element together with those before it, or going backward with those after it.
enum class ScanDirection : std::uint8_t { forward, backward };
KFUSE_API Tensor cumulative_sum(Tensor x, std::int64_t axis = -1,
                                ScanDirection direction = ScanDirection::forward);
KFUSE_API Tensor cumulative_prod(Tensor x, std::int64_t axis = -1,
                                 ScanDirection direction = ScanDirection::forward);

// Sorts. Equal elements keep their order in either direction, and NaN is more than any number.
enum class SortOrder : std::uint8_t { ascending, descending };
KFUSE_API Tensor sort(Tensor x, std::int64_t axis = -1, SortOrder order = SortOrder::ascending);
/// The positions, as int64, that `take_along_axis` would sort `x` with.
KFUSE_API Tensor argsort(Tensor x, std::int64_t axis = -1, SortOrder order = SortOrder::ascending);
struct TopK {
  Tensor values;
  Tensor indices;
};
/// The first `k` of each of those, without sorting the rest.
KFUSE_API TopK top_k(Tensor x, std::int64_t k, std::int64_t axis = -1,
                     SortOrder order = SortOrder::descending);

// Views: they move no data, and do not count as ops.
/// One extent may be -1.
KFUSE_API Tensor reshape(Tensor x, const Shape& shape);
KFUSE_API Tensor permute_dims(Tensor x, const Dims& axes);
/// Swaps the last two axes.
KFUSE_API Tensor matrix_transpose(Tensor x);
KFUSE_API Tensor broadcast_to(Tensor x, const Shape& shape);
KFUSE_API Tensor expand_dims(Tensor x, std::int64_t axis = 0);
KFUSE_API Tensor squeeze(Tensor x, const Axes& axes);
KFUSE_API Tensor flip(Tensor x, const Axes& axes = Axes::all());
/// One Slice per leading axis: `x[:, 2:8:2]` is `slice(x, {{}, {2, 8, 2}})`.
KFUSE_API Tensor slice(Tensor x, const std::vector<Slice>& slices);
/// Runs of `size` elements along an axis, `step` apart, as a new last axis. A pool reduces that.
KFUSE_API Tensor sliding_window(Tensor x, std::int64_t size, std::int64_t axis = -1,
                                std::int64_t step = 1);
/// Each element `count` times running.
KFUSE_API Tensor repeat(Tensor x, std::int64_t count, std::int64_t axis);
/// The whole of `x` several times. The counts are for the last axes.
KFUSE_API Tensor tile(Tensor x, const Dims& counts);

// Ops that become index arithmetic in the kernel that uses them.
KFUSE_API Tensor concat(std::vector<Tensor> tensors, std::int64_t axis = 0);
/// Joins tensors of one shape along a new axis, which is `axis` of the result.
KFUSE_API Tensor stack(std::vector<Tensor> tensors, std::int64_t axis = 0);
/// `x` with the sliced part replaced by `update`, broadcast and converted to fit.
KFUSE_API Tensor slice_update(Tensor x, const std::vector<Slice>& slices, Operand update);
/// Negative indices count from the end. One that is out of range reads zero, and raises an Error
/// at the context's next read or `synchronize()`. Only a tensor with one axis needs no `axis`.
KFUSE_API Tensor take(Tensor x, Tensor indices, std::optional<std::int64_t> axis = std::nullopt);
KFUSE_API Tensor take_along_axis(Tensor x, Tensor indices, std::int64_t axis = -1);
/// Moves the elements `shift` places on, and those that leave the end come in at the start.
KFUSE_API Tensor roll(Tensor x, std::int64_t shift, std::int64_t axis);
/// For 1 2 3, two more at the end are: `value` twice, 3 3, 2 1, 3 2, or 1 2.
enum class PadMode : std::uint8_t { constant, edge, reflect, symmetric, wrap };
/// `before` and `after` have a width for each axis.
KFUSE_API Tensor pad(Tensor x, const Dims& before, const Dims& after,
                     PadMode mode = PadMode::constant, Scalar value = 0);

// Scatters give `x` with the values put at, or added to, what the indices pick. The values are
// broadcast and converted to fit, and taken in order. An index out of range changes nothing, and
// raises as for `take`.
/// These pick as `take_along_axis` does.
KFUSE_API Tensor scatter(Tensor x, Tensor indices, Operand values, std::int64_t axis = -1);
KFUSE_API Tensor scatter_add(Tensor x, Tensor indices, Operand values, std::int64_t axis = -1);
/// These pick as `take` does.
KFUSE_API Tensor index_put(Tensor x, Tensor indices, Operand values, std::int64_t axis = 0);
KFUSE_API Tensor index_add(Tensor x, Tensor indices, Operand values, std::int64_t axis = 0);

// Random numbers follow from the key, which is two int64s (a seed and a counter), and from each
// element's position. Give each draw a key of its own.
/// From 0 up to, but not including, 1.
KFUSE_API Tensor random_uniform(const Tensor& key, const Shape& shape,
                                DType dtype = DType::float32);
KFUSE_API Tensor random_normal(const Tensor& key, const Shape& shape, DType dtype = DType::float32);

inline Tensor operator+(Operand a, Operand b) { return add(std::move(a), std::move(b)); }
inline Tensor operator-(Operand a, Operand b) { return subtract(std::move(a), std::move(b)); }
inline Tensor operator*(Operand a, Operand b) { return multiply(std::move(a), std::move(b)); }
inline Tensor operator/(Operand a, Operand b) { return divide(std::move(a), std::move(b)); }
inline Tensor operator%(Operand a, Operand b) { return remainder(std::move(a), std::move(b)); }
inline Tensor operator==(Operand a, Operand b) { return equal(std::move(a), std::move(b)); }
inline Tensor operator!=(Operand a, Operand b) { return not_equal(std::move(a), std::move(b)); }
inline Tensor operator<(Operand a, Operand b) { return less(std::move(a), std::move(b)); }
inline Tensor operator<=(Operand a, Operand b) { return less_equal(std::move(a), std::move(b)); }
inline Tensor operator>(Operand a, Operand b) { return greater(std::move(a), std::move(b)); }
inline Tensor operator>=(Operand a, Operand b) { return greater_equal(std::move(a), std::move(b)); }
inline Tensor operator&(Operand a, Operand b) { return bitwise_and(std::move(a), std::move(b)); }
inline Tensor operator|(Operand a, Operand b) { return bitwise_or(std::move(a), std::move(b)); }
inline Tensor operator^(Operand a, Operand b) { return bitwise_xor(std::move(a), std::move(b)); }
inline Tensor operator-(Tensor x) { return negative(std::move(x)); }
inline Tensor operator~(Tensor x) { return bitwise_invert(std::move(x)); }
inline Tensor operator!(Tensor x) { return logical_not(std::move(x)); }

// These make `a` a new value, as `a = a + b` does. They write to no memory.
inline Tensor& operator+=(Tensor& a, Operand b) { return a = a + std::move(b); }
inline Tensor& operator-=(Tensor& a, Operand b) { return a = a - std::move(b); }
inline Tensor& operator*=(Tensor& a, Operand b) { return a = a * std::move(b); }
inline Tensor& operator/=(Tensor& a, Operand b) { return a = a / std::move(b); }

}  // namespace kfuse
