#include "cache/lru_cache.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace kfuse::cache {

std::size_t KeyHash::operator()(std::string_view key) const {
  return XXH3_64bits(key.data(), key.size());
}

}  // namespace kfuse::cache
