// Attention is one statement of a function. Once its shapes are known, a back end may take it
// whole. If not, it is made of other ops, in which the planner finds the same pipeline as in any
// other spelling. See fusion/pipelines.hpp.

#include "runtime/ops/define.hpp"

#include <cfloat>
#include <cmath>

namespace kfuse {

template <>
inline constexpr std::array<std::string_view, 2> runtime::words_for<Causal> = {"all", "causal"};

namespace {

constexpr std::string_view attention_name = "attention";

// Causal queries go in bands, each of which leaves out the keys that are later than all of it.
constexpr std::int64_t least_band = 96;
constexpr std::int64_t most_bands = 8;
constexpr std::int64_t band_step = 48;  // Whole tiles of any product.

std::int64_t from_end(const Shape& shape, std::size_t place) {
  return place <= shape.size() ? shape[shape.size() - place] : 1;
}

Tensor part_from_end(Tensor x, std::size_t place, std::int64_t begin, std::int64_t end) {
  if (end - begin == from_end(x.shape(), place)) return x;
  const std::size_t axis = x.ndim() - place;
  return part_along(std::move(x), axis, {begin, end});
}

/// How many heads of `q` share one of `k`. Broadcasting takes care of a single one.
std::int64_t group_size(const Shape& q, const Shape& k) {
  const std::int64_t heads = from_end(k, 3);
  return heads > 1 && from_end(q, 3) > heads && from_end(q, 3) % heads == 0 ? from_end(q, 3) / heads
                                                                            : 1;
}

/// Refuses operands that do not fit.
Shape shape_of_scores(const Shape& q, const Shape& k, const Shape& v) {
  const auto refuse = [&](std::string_view why) {
    ir::fail(ErrorCode::invalid_shape, "attention: q, k and v have shapes {}, {} and {}, but {}", q,
             k, v, why);
  };
  if (std::min({q.size(), k.size(), v.size()}) < 2)
    refuse("each needs axes of positions and of width");
  if (q.back() != k.back()) refuse("q and k must have one width");
  if (from_end(k, 2) != from_end(v, 2)) refuse("k and v must have as many positions");
  const std::int64_t group = group_size(q, k);
  if (from_end(k, 3) != from_end(v, 3)) refuse("k and v must have as many heads");
  if (from_end(k, 3) * group != from_end(q, 3) && from_end(k, 3) != 1 && from_end(q, 3) != 1)
    refuse("the heads of q must be a multiple of those of k");
  if (group > 1 && std::max({q.size(), k.size(), v.size()}) == max_rank)
    refuse("grouping the heads needs one more axis than there can be");
  Shape scores = Shape(std::span(q.begin(), q.size() - 2));
  for (const Shape& other : {k, v}) {
    Shape batch(std::span(other.begin(), other.size() - 2));
    if (group > 1) batch[batch.size() - 1] *= group;
    scores = ir::broadcast_shapes("attention's batches", scores, batch);
  }
  scores.push_back(from_end(q, 2));
  scores.push_back(from_end(k, 2));
  return scores;
}

Tensor split_heads(Tensor x, std::int64_t group) {
  const Shape& old = x.shape();
  Shape shape(std::span(old.begin(), old.size() - 3));
  for (const std::int64_t extent : {from_end(old, 3) / group, group, from_end(old, 2), old.back()})
    shape.push_back(extent);
  return reshape(std::move(x), shape);
}

struct Attention {
  Tensor q;
  Tensor k;
  Tensor v;
  std::optional<Tensor> mask;  ///< With the scores' shape.
  bool is_causal;
  double scale;
  DType dtype;
  /// For each column of the values, the first key that `set_aside` took it from, by sign.
  std::array<Tensor, 2> first_infinite = {};
  bool has_set_aside = false;

  [[nodiscard]] Tensor positions(std::int64_t begin, std::int64_t end) const {
    runtime::ContextState& context = runtime::context_beside(attention_name, q);
    const bool are_small = std::max(from_end(q.shape(), 2), from_end(k.shape(), 2)) < INT32_MAX;
    const ir::Operation operation =
        ir::infer_arange(begin, end, 1, are_small ? DType::int32 : DType::int64);
    const auto number = [&](std::int64_t value) {
      return runtime::record_free(
          context, attention_name,
          ir::infer_full(attention_name, {}, value, operation.operand_dtype));
    };
    std::array operands = {number(begin), number(1)};
    return runtime::record_free(context, attention_name, operation, operands);
  }

  /// For some of the queries.
  [[nodiscard]] Tensor band(std::int64_t begin, std::int64_t end) const {
    const std::int64_t earlier = from_end(k.shape(), 2) - from_end(q.shape(), 2);
    const std::int64_t keys =
        is_causal ? std::max<std::int64_t>(earlier + end, 0) : from_end(k.shape(), 2);
    const DType wide = ir::compute_type(dtype);
    Tensor scores = matmul(converted(part_from_end(q, 2, begin, end), wide),
                           matrix_transpose(converted(part_from_end(k, 2, 0, keys), wide))) *
                    scale;
    if (mask) {
      Tensor part = part_from_end(part_from_end(*mask, 2, begin, end), 1, 0, keys);
      scores = part.dtype() == DType::bool_ ? where(std::move(part), std::move(scores), -HUGE_VAL)
                                            : converted(std::move(scores) + std::move(part), wide);
    }
    if (is_causal && end - begin > 1) {
      Tensor is_seen =
          positions(0, keys) <= expand_dims(positions(earlier + begin, earlier + end), 1);
      scores = where(std::move(is_seen), std::move(scores), -HUGE_VAL);
    }
    Tensor weights = keys > 0 ? softmax(scores) : scores;
    if (keys > 0 && (mask || (is_causal && earlier + begin < 0)))
      weights = where(max(scores, -1, KeepDims::yes) == -HUGE_VAL, 0.0, std::move(weights));
    scores = {};
    // A GPU's tensor cores take 16 bits, so there the weights are rounded, as in any fused
    // attention.
    const DType mixing = q.device().kind == Device::Kind::cuda ? dtype : wide;
    Tensor mixed = matmul(converted(std::move(weights), mixing),
                          converted(part_from_end(v, 2, 0, keys), mixing));
    return converted(put_back(std::move(mixed), earlier + begin, earlier + end), dtype);
  }

  /// Adds what `set_aside` took, for the queries whose last keys are these.
  [[nodiscard]] Tensor put_back(Tensor mixed, std::int64_t begin, std::int64_t end) const {
    if (!has_set_aside) return mixed;
    const Tensor last_seen = expand_dims(positions(begin, end), 1);
    mixed = where(last_seen < first_infinite[0], mixed, mixed + HUGE_VAL);
    return where(last_seen < first_infinite[1], mixed, mixed - HUGE_VAL);
  }

  [[nodiscard]] Tensor by_library(const jit::WholeOp& library) const {
    Shape shape = q.shape();
    shape[shape.size() - 1] = v.shape().back();
    const auto workspace = static_cast<std::int64_t>(library.workspace_bytes);
    // Multiplying gives each new memory. It joins whatever kernel computes the operand.
    Tensor mixed = q.engine().call(library.op, {{q * 1}, {k * 1}, {v * 1}},
                                   {{shape, dtype}, {{workspace}, DType::uint8}})[0];
    return put_back(std::move(mixed), 0, from_end(q.shape(), 2));
  }

  /// A weight of zero hides no NaN or infinity. So those in the values that some queries do not
  /// see go round the product, to the queries that do. A NaN goes as both infinities.
  void set_aside() {
    const std::int64_t queries = from_end(q.shape(), 2);
    const std::int64_t keys = from_end(k.shape(), 2);
    if (!is_causal || std::min(queries, keys) < 2) return;
    const std::int64_t first = std::max<std::int64_t>(keys - queries, 0);
    const Tensor last = converted(part_from_end(v, 2, first, keys), ir::compute_type(dtype));
    const Tensor places = expand_dims(positions(first, keys), 1);
    first_infinite = {min(where(last < HUGE_VAL, keys, places), -2, KeepDims::yes),
                      min(where(last > -HUGE_VAL, keys, places), -2, KeepDims::yes)};
    has_set_aside = true;
    Tensor stays = isfinite(v);
    if (first > 0) stays = std::move(stays) | expand_dims(positions(0, keys) < first, 1);
    v = where(std::move(stays), v, 0.0);
  }

  [[nodiscard]] Tensor whole() const {
    const std::int64_t queries = from_end(q.shape(), 2);
    const std::int64_t bands = std::min(queries / least_band, most_bands);
    if (!is_causal || bands < 2 || from_end(k.shape(), 2) / 2 > queries) return band(0, queries);
    const std::int64_t size = (queries / bands + band_step - 1) / band_step * band_step;
    std::vector<Tensor> parts;
    for (std::int64_t begin = 0; begin < queries; begin += size)
      parts.push_back(band(begin, std::min(begin + size, queries)));
    return concat(std::move(parts), -2);
  }
};

/// If the operands are plain enough for a back end to be asked. `shape` is that of the scores.
std::optional<jit::Attention> plain_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                              const Shape& shape, bool is_causal) {
  const auto batch_of = [](const Shape& whole) {
    return Shape(std::span(whole.begin(), std::max<std::size_t>(whole.size(), 3) - 3));
  };
  for (const Tensor* each : {&q, &k, &v}) {
    if (each->dtype() != q.dtype() || each->ndim() != shape.size() ||
        ir::element_count(each->shape()) == 0 || batch_of(each->shape()) != batch_of(shape))
      return std::nullopt;
  }
  if (from_end(q.shape(), 3) != from_end(shape, 3)) return std::nullopt;
  return jit::Attention{.dtype = q.dtype(),
                        .batch = ir::element_count(batch_of(shape)),
                        .heads = from_end(shape, 3),
                        .key_heads = from_end(k.shape(), 3),
                        .queries = from_end(shape, 2),
                        .keys = from_end(shape, 1),
                        .width = q.shape().back(),
                        .value_width = v.shape().back(),
                        .is_causal = is_causal};
}

Tensor record_attention(Tensor q, Tensor k, Tensor v, std::optional<Tensor> mask, Causal causal,
                        std::optional<double> scale) {
  runtime::ContextState& context = runtime::context_beside(attention_name, q);
  runtime::admit(context, attention_name, std::array{q, k, v, mask.value_or(q)});
  Shape shape = shape_of_scores(q.shape(), k.shape(), v.shape());
  if (!ir::is_float(q.dtype()) || !ir::is_float(k.dtype()) || !ir::is_float(v.dtype()) ||
      (mask && mask->dtype() != DType::bool_ && !ir::is_float(mask->dtype()))) {
    ir::fail(ErrorCode::invalid_dtype,
             "attention: q, k and v must be floats, and are {}, {} and {}. Any mask must be bools, "
             "or floats to add.",
             name_of(q.dtype()), name_of(k.dtype()), name_of(v.dtype()));
  }
  if (mask && ir::broadcast_shapes("attention's mask and scores", mask->shape(), shape) != shape) {
    ir::fail(ErrorCode::invalid_shape,
             "attention: a mask of shape {} is larger than the scores, {}", mask->shape(), shape);
  }
  const double factor = scale.value_or(
      1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(q.shape().back(), 1))));
  const std::optional<jit::Attention> plain =
      mask || context.purpose == runtime::Purpose::capture
          ? std::nullopt
          : plain_attention(q, k, v, shape, causal == Causal::yes);
  const std::optional<jit::WholeOp> library =
      plain ? context.backend.take_whole(*plain, static_cast<float>(factor)) : std::nullopt;
  if (mask) mask = broadcast_to(std::move(*mask), shape);
  const std::int64_t group = group_size(q.shape(), k.shape());
  if (group > 1) {
    q = split_heads(std::move(q), group);
    k = split_heads(std::move(k), 1);
    v = split_heads(std::move(v), 1);
    if (mask) mask = split_heads(std::move(*mask), group);
  }
  shape[shape.size() - 1] = v.shape().back();
  const DType dtype = ir::promote(q.dtype(), ir::promote(k.dtype(), v.dtype()));
  Attention operands{std::move(q),          std::move(k), std::move(v), std::move(mask),
                     causal == Causal::yes, factor,       dtype};
  // Running only the first of its ops would store the scores.
  return runtime::record_together(context, [&] {
    operands.set_aside();
    return reshape(library ? operands.by_library(*library) : operands.whole(), shape);
  });
}

/// Keys or values with a head for each of the result's, and the way back for their gradients.
struct SharedHeads {
  SharedHeads(const Tensor& k, const Tensor& y) : are_split(k.ndim() > 2 && y.ndim() < max_rank) {
    if (!are_split) return;
    heads = extent(k, -3);
    group = extent(y, -3) / larger_of(heads, 1);
  }

  [[nodiscard]] Tensor spread(const Tensor& x) const {
    if (!are_split || x.ndim() < 3) return x;
    const std::size_t axis = x.ndim() - 3;
    return reshape(broadcast_to(expand_dims(x, -3), spliced(x.shape(), axis + 1, 0, group)),
                   spliced(x.shape(), axis, 1, heads * group));
  }

  [[nodiscard]] Tensor gathered(const Tensor& gradient) const {
    if (!are_split) return gradient;
    const Shape shape = gradient.shape();
    const std::size_t axis = shape.size() - 3;
    const Tensor split = reshape(gradient, spliced(shape, axis, 1, {heads, group}));
    return squeeze(runtime::sum_to(split, spliced(shape, axis, 1, {heads, 1})), -3);
  }

  bool are_split;
  Size heads = 1;
  Size group = 1;
};

/// The weights are computed again, since keeping them would take the square of the length.
void attention_gradient(Backward& back, const Tensor& q, const Tensor& k, const Tensor& v,
                        const std::optional<Tensor>& mask, Causal causal,
                        const std::optional<double>& scale) {
  const Engine engine = q.engine();
  const Tensor g = widened(back.g);
  const SharedHeads shared(k.ndim() > 2 ? k : v, g);
  const Tensor queries = converted(q, g.dtype());
  const Tensor keys = shared.spread(converted(k, g.dtype()));
  const Operand factor =
      scale ? Operand(*scale) : rsqrt(engine.full({}, larger_of(extent(q, -1), 1), g.dtype()));
  Tensor scores = matmul(queries, matrix_transpose(keys)) * factor;
  if (mask) {
    scores = mask->dtype() == DType::bool_ ? where(*mask, scores, -HUGE_VAL)
                                           : converted(scores + *mask, g.dtype());
  }
  if (causal == Causal::yes) {
    const Size count = extent(k, -2);
    const Tensor last_seen = engine.arange(count - extent(q, -2), count, 1, DType::int32);
    scores = where(engine.arange(0, count, 1, DType::int32) <= expand_dims(last_seen, 1), scores,
                   -HUGE_VAL);
  }
  // A query that sees nothing has no weights. Its row must not be NaN even on the way.
  const double lowest_score = g.dtype() == DType::float64 ? -DBL_MAX : -FLT_MAX;
  const Tensor is_hidden = scores == -HUGE_VAL;
  const Tensor weights = where(is_hidden, 0, softmax(where(is_hidden, lowest_score, scores)));
  back.give_summed(v, [&] { return shared.gathered(matmul(matrix_transpose(weights), g)); });
  const Tensor mixed = matmul(g, matrix_transpose(shared.spread(converted(v, g.dtype()))));
  const Tensor of_scores =
      where(is_hidden, 0, weights * (mixed - sum(g * widened(back.y), -1, keepdims)));
  back.give_summed(mask, [&] { return Tensor(of_scores); });
  back.give_summed(q, [&] { return matmul(of_scores, keys) * factor; });
  back.give_summed(
      k, [&] { return shared.gathered(matmul(matrix_transpose(of_scores), queries) * factor); });
}

const Definition attention_op("attention", record_attention, attention_gradient);

}  // namespace

Tensor attention(Tensor q, Tensor k, Tensor v, std::optional<Tensor> mask, Causal causal,
                 std::optional<double> scale) {
  return attention_op(std::move(q), std::move(k), std::move(v), std::move(mask), causal, scale);
}

}  // namespace kfuse
