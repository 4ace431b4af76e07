#include "ir/slides.hpp"

namespace kfuse::ir {

bool find_slides(const Products& products, const Arguments& arguments, std::vector<Slide>& slides) {
  slides.clear();
  for (const Products::Window& window : products.windows) {
    const IndexMap& place = arguments.maps[window.place];
    Slide& slide =
        slides.emplace_back(Slide{.start = place.base,
                                  .divisor = window.divisor ? arguments.params[*window.divisor] : 1,
                                  .extent = arguments.params[window.extent]});
    for (std::size_t d = 0; d < arguments.domain.size(); ++d) {
      if (place.strides[d] == 0) continue;
      (arguments.domain[d].reduced ? slide.tap : slide.out) = d;
      (arguments.domain[d].reduced ? slide.dilation : slide.step) = place.strides[d];
    }
    if (slide.axis() == no_dimension) return false;
  }
  return true;
}

IndexMap in_image(IndexMap map, std::span<const Slide> slides) {
  for (const Slide& slide : slides) {
    const std::size_t axis = slide.axis();
    const std::int64_t stride =
        map.strides[axis] / (axis == slide.out ? slide.step : slide.dilation);
    if (slide.tap != no_dimension) map.strides[slide.tap] = 0;
    map.strides[axis] = stride;
    map.base -= slide.start * stride;
  }
  return map;
}

}  // namespace kfuse::ir
