#pragma once

// Copies a public struct to its namesake in C, and back, by the lists of field_lists.hpp.

#include "capi/bridge.hpp"

#include <kfuse/cuda.h>
#include <kfuse/detail/field_lists.hpp>

#include <cmath>
#include <cstdio>
#include <limits>

namespace kfuse::capi {

/// What stands in C for a figure that is not known.
template <class T>
inline constexpr T absent = std::is_floating_point_v<T> ? std::numeric_limits<T>::quiet_NaN() : -1;

/// Its strings point into `value`.
template <class C, class T>
C to_c(const T& value);
template <class T, class C>
T from_c(const C& value, std::string_view what);

template <class C, class T>
void put(C& to, const T& from) {
  if constexpr (std::is_array_v<C>) {
    std::snprintf(to, sizeof to, "%s", from.c_str());
  } else if constexpr (std::is_pointer_v<C>) {
    to = from.c_str();
  } else if constexpr (std::is_class_v<C>) {
    to = to_c<C>(from);
  } else if constexpr (std::is_class_v<T>) {
    to = from.value_or(absent<C>);
  } else {
    to = static_cast<C>(from);
  }
}

template <class T, class C>
void take(T& to, const C& from, std::string_view what, const char* field) {
  if constexpr (std::is_array_v<C>) {
    to.assign(from, strnlen(from, sizeof from));
  } else if constexpr (std::is_pointer_v<C>) {
    to = &given(from, fmt::format("{}'s {}", what, field));
  } else if constexpr (std::is_class_v<C>) {
    to = from_c<T>(from, what);
  } else if constexpr (std::is_class_v<T>) {
    if (!std::isnan(from) && from != absent<C>) to = from;
  } else {
    to = static_cast<T>(from);
  }
}

// What the lists leave out.
void put_the_rest(auto& /*to*/, const auto& /*from*/) {}
inline void put_the_rest(kfuse_device_profile& to, const DeviceProfile& from) {
  to.peak_gb_per_second = from.peak ? from.peak->gb_per_second : absent<double>;
  to.peak_gflop_per_second = from.peak ? from.peak->gflop_per_second : absent<double>;
}
inline void put_the_rest(kfuse_device_score& to, const DeviceScore& from) {
  to.score = from.score();
}
inline void put_the_rest(kfuse_cuda_occupancy& to, const cuda::Occupancy& from) {
  for (const cuda::Limit& limit : from.limits) put(to.limits[to.limit_count++], limit);
}
inline void put_the_rest(kfuse_cuda_kernel& to, const cuda::CompiledKernel& from) {
  to.cubin = from.cubin.data();
  to.cubin_bytes = from.cubin.size();
}

template <class C, class T>
C to_c(const T& value) {
  C made{};
  if constexpr (requires { made.struct_size; }) made.struct_size = sizeof made;
  detail::for_each_field<T, C>(
      [&](const char* /*name*/, auto ours, auto theirs) { put(made.*theirs, value.*ours); });
  put_the_rest(made, value);
  return made;
}

template <class T, class C>
T from_c(const C& value, std::string_view what) {
  T made{};
  detail::for_each_field<T, C>([&](const char* name, auto ours, auto theirs) {
    take(made.*ours, value.*theirs, what, name);
  });
  return made;
}

/// A public struct, and its namesake in C that starts with its size.
template <class T, class C>
struct Mirror {
  std::string_view name;

  [[nodiscard]] T read(const C* from) const { return from_c<T>(sized_struct(from, name), name); }
  void write(C* to, const T& value) const { sized_struct(to, name) = to_c<C>(value); }
  void write_default(C* to, std::size_t size) const { fill_struct(to, size, to_c<C>(T{}), name); }
};

/// Shows `visit` each item of the list that `make_list` gives.
template <class C>
kfuse_status show(const char* function, void (*visit)(void*, const C*), void* user,
                  const auto& make_list) {
  return guard(function, [&] {
    given(visit, "the function for the items");
    for (const auto& each : make_list()) {
      const C item = to_c<C>(each);
      visit(user, &item);
    }
  });
}

}  // namespace kfuse::capi
