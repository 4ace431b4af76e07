#pragma once

// A micro-kernel multiplies a patch's padding like the rest of it. A transposed convolution has no
// terms there, and with finite weights that makes no difference. These mend the sums where it does.

#include "jit/cpu/convolution/form.hpp"

#include <cmath>

namespace kfuse::jit::cpu {

template <class Float>
struct SpoiltSum {
  PerDimension place;  ///< In its box.
  Float* sum;
};

/// Whether some window of the box, with all its taps, reaches outside the image.
inline bool reaches_padding(const Form& form, Box box) {
  for (const std::size_t d : form.depth) {
    box.first[d] = 0;
    box.count[d] = form.extents[d];
  }
  const Box patch = form.patch_of(box);
  return std::ranges::any_of(form.slides, [&](const Slide& slide) {
    const std::size_t d = slide.axis();
    return patch.first[d] < 0 || patch.first[d] + patch.count[d] > slide.extent;
  });
}

/// Sets each that it finds to zero.
template <class Float>
std::vector<SpoiltSum<Float>> find_spoilt_sums(const Form& form, const Box& box, const View& sums) {
  const Dimensions& order = form.result.order;
  const auto sum_at = [&](const PerDimension& place) {
    return pointer_to<Float>(sums.address + offset_of(order, place, sums.strides));
  };
  if (!reaches_padding(form, box)) return {};
  // Such a weight is in all of its channel's sums of one phase, so one sum of each tells.
  PerDimension phases = box.count;
  for (const Slide& slide : form.slides) {
    if (slide.out != no_dimension) phases[slide.out] = std::min(phases[slide.out], slide.divisor);
  }
  bool are_finite = true;
  for_each_point(order, phases,
                 [&](const PerDimension& place) { are_finite &= std::isfinite(*sum_at(place)); });
  if (are_finite) return {};
  std::vector<SpoiltSum<Float>> spoilt;
  for_each_point(order, box.count, [&](const PerDimension& place) {
    if (!std::isnan(*sum_at(place))) return;
    Box one = box;
    one.count.fill(1);
    for (const std::size_t d : order) one.first[d] += place[d];
    if (reaches_padding(form, one)) *spoilt.emplace_back(place, sum_at(place)).sum = 0;
  });
  return spoilt;
}

/// Adds those of one box of the depth. A sum that is rightly NaN leaves the list.
template <class Float>
void add_inner_terms(const Form& form, const Box& box, const Box& patch, const View& image,
                     const View& weights, std::vector<SpoiltSum<Float>>& spoilt) {
  std::erase_if(spoilt, [&](const SpoiltSum<Float>& each) {
    for_each_point(form.depth, box.count, [&](const PerDimension& term) {
      if (std::isnan(*each.sum)) return;
      PerDimension in_box = each.place;
      for (const std::size_t d : form.depth) in_box[d] = term[d];
      PerDimension point{};
      std::ranges::transform(in_box, box.first, point.begin(), std::plus());
      PerDimension in_patch = in_box;
      for (const Slide& slide : form.slides) {
        const std::int64_t place = slide.place(point);
        if (place < 0 || place % slide.divisor != 0 || place / slide.divisor >= slide.extent)
          return;
        in_patch[slide.axis()] = place / slide.divisor - patch.first[slide.axis()];
      }
      *each.sum +=
          *pointer_to<Float>(image.address + offset_of(form.image.order, in_patch, image.strides)) *
          *pointer_to<Float>(weights.address +
                             offset_of(form.weights.order, in_box, weights.strides));
    });
    return std::isnan(*each.sum);
  });
}

}  // namespace kfuse::jit::cpu
