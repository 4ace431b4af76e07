// A tensor as text: which elements are shown, and how they are laid out.

#include "runtime/api/number_text.hpp"
#include "runtime/capture/capture.hpp"
#include "runtime/lazy/current_context.hpp"
#include "runtime/lazy/reading.hpp"

#include <kfuse/ops.hpp>

#include <numeric>
#include <ostream>

namespace kfuse {
namespace {

using runtime::Handles;

// NumPy's defaults.
constexpr std::int64_t most_printed = 1000;
constexpr std::int64_t edge_items = 3;
constexpr std::size_t line_width = 75;

/// The elements that are shown: those at both ends of each axis that is cut, and all of the others.
struct Excerpt {
  explicit Excerpt(const Tensor& tensor) : whole(tensor.shape()), shape(whole) {
    if (tensor.size() <= most_printed) return;
    shape = {};
    for (const std::int64_t extent : whole) shape.push_back(std::min(extent, 2 * edge_items));
  }
  [[nodiscard]] bool is_cut(std::size_t axis) const { return shape[axis] < whole[axis]; }

  Shape whole;
  Shape shape;
};

/// A view for each choice of ends, with the last axis's changing fastest. Through these, a lazy
/// source or view need not be stored whole.
std::vector<Tensor> corners_of(const Tensor& tensor, const Excerpt& excerpt) {
  std::vector<Tensor> corners = {slice(tensor, {})};
  for (std::size_t axis = 0; axis < excerpt.shape.size(); ++axis) {
    if (!excerpt.is_cut(axis)) continue;
    std::vector<Slice> slices(axis + 1);
    for (const Tensor& corner : std::exchange(corners, {})) {
      for (const Slice& end : {Slice{.stop = edge_items}, Slice{.start = -edge_items}}) {
        slices[axis] = end;
        corners.push_back(slice(corner, slices));
      }
    }
  }
  return corners;
}

/// In row-major order. They are copied from where they lie, so that printing takes no kernel.
std::vector<std::byte> read_excerpt(const Tensor& tensor, const Excerpt& excerpt) {
  const Engine engine = tensor.engine();
  if (!ir::is_free(runtime::operation_of("to_string", tensor).op)) engine.eval(tensor);
  const std::vector<Tensor> corners = corners_of(tensor, excerpt);
  engine.eval(corners);
  std::vector<runtime::Node*> nodes;
  nodes.reserve(corners.size());
  for (const Tensor& corner : corners) nodes.push_back(&Handles::node("to_string", corner));
  const runtime::Reading reading(nodes);
  std::vector<MemoryView> views;
  views.reserve(corners.size());
  for (const Tensor& corner : corners) views.push_back(corner.memory());

  jit::Queue& queue = *runtime::context_beside(*nodes[0]).queue;
  const std::size_t size = size_of(tensor.dtype());
  const Shape& shape = excerpt.shape;
  const std::int64_t count = ir::element_count(shape);
  std::vector<std::byte> packed(static_cast<std::size_t>(count) * size);
  for (std::int64_t element = 0; element < count; ++element) {
    Dims index = shape;
    std::size_t corner = 0;
    for (std::int64_t block = count, rest = element, axis = 0; axis < std::ssize(shape); ++axis) {
      block /= shape[axis];
      index[axis] = rest / block;
      rest %= block;
      if (!excerpt.is_cut(static_cast<std::size_t>(axis))) continue;
      corner = 2 * corner + static_cast<std::size_t>(index[axis] / edge_items);
      index[axis] %= edge_items;
    }
    const MemoryView& view = views[corner];
    const std::int64_t offset =
        std::inner_product(index.begin(), index.end(), view.strides.begin(), std::int64_t{0});
    queue.copy_to_host(
        &packed[static_cast<std::size_t>(element) * size],
        static_cast<const std::byte*>(view.data) + offset * static_cast<std::int64_t>(size), size);
  }
  return packed;
}

class Page {
 public:
  Page(const Excerpt& excerpt, std::vector<std::string> words)
      : excerpt_(excerpt), words_(std::move(words)) {}

  std::string text() && {
    excerpt_.shape.empty() ? void(text_ = words_[0].substr(words_[0].find_first_not_of(' ')))
                           : add_axis(0);
    return std::move(text_);
  }

 private:
  void add_axis(std::size_t axis) {
    const bool is_last = axis + 1 == excerpt_.shape.size();
    text_ += '[';
    for (std::int64_t i = 0; i < excerpt_.shape[axis]; ++i) {
      if (i == edge_items && excerpt_.is_cut(axis)) {
        separate(axis, 3);
        text_ += "...";
      }
      if (i > 0) separate(axis, words_[next_].size());
      is_last ? void(text_ += words_[next_++]) : add_axis(axis + 1);
    }
    text_ += ']';
  }

  /// Rows get a line each, blocks blank lines, and a word a new line if it would not fit.
  void separate(std::size_t axis, std::size_t word_width) {
    const std::size_t rank = excerpt_.shape.size();
    std::size_t breaks = rank - 1 - axis;
    if (breaks == 0 && text_.size() - line_start_ + 1 + word_width + rank > line_width) breaks = 1;
    if (breaks == 0) return text_.push_back(' ');
    text_.erase(text_.find_last_not_of(' ') + 1);
    line_start_ = text_.append(breaks, '\n').size();
    text_.append(axis + 1, ' ');
  }

  const Excerpt& excerpt_;
  std::vector<std::string> words_;
  std::size_t next_ = 0;
  std::string text_;
  std::size_t line_start_ = 0;
};

}  // namespace

std::string to_string(const Tensor& tensor) {
  const runtime::Node& node = Handles::node("to_string", tensor);
  const runtime::Capture::Switch unheard;
  if (tensor.size() == 0) return "[]";
  if (!node.in_memory() && node.context->purpose == runtime::Purpose::capture)
    return fmt::format("<{}{} of a Program, with no values>", name_of(tensor.dtype()),
                       tensor.shape());
  // Inside a capture, a constant is read as it would be outside.
  std::optional<Context::Scope> apart;
  if (unheard.from != nullptr) apart.emplace(tensor.engine().make_context(tensor.device()));
  const Excerpt excerpt(tensor);
  return Page(excerpt, runtime::number_texts(tensor.dtype(), read_excerpt(tensor, excerpt))).text();
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << to_string(tensor);
}

}  // namespace kfuse
