#pragma once

// A conv's operands, at one point of its sum.
//
//   before:  out[p] = conv(x, w)
//   after:   place = p * step + k * dilation + start;  inside = in_image(place, extent)
//            out[p] = sum over k of where(inside, x[place], 0) * w[k]

#include "fusion/lower/masked_indexing.hpp"

namespace kfuse::fusion {

/// `inner` has the result's indices, then the channel's, and then each tap's.
Request image_request(const ir::Structure& graph, KernelBuilder& builder, const Request& conv,
                      const Indices& inner);
Request weights_request(const ir::Structure& graph, const Request& conv, const Indices& inner);

}  // namespace kfuse::fusion
