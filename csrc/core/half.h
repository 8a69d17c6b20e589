// The 16-bit floats, which are only stored, and the way from a DType to its C++ type.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/dtype.h"

namespace proa {

// Narrows to a float that rounds to a shorter format just as `value` would. An inexact result gets
// an odd last bit, so that it cannot be taken for a tie.
inline float round_to_odd(double value) {
  const float nearest = static_cast<float>(value);
  const uint32_t truncated =
      std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(value));
  return std::bit_cast<float>(truncated | (nearest != value));
}

inline float round_to_odd(std::integral auto value) {
  constexpr int64_t kExact = int64_t{1} << 53;
  constexpr int64_t kLowBits = 0x7ff;
  int64_t wide = value;
  if ((wide > kExact || wide < -kExact) && (wide & kLowBits)) {
    wide = (wide & ~kLowBits) | (kLowBits + 1);
  }
  return round_to_odd(static_cast<double>(wide));
}

// The conversions round to nearest, ties to even. They select rather than branch, so they
// vectorise.
struct Float16 {
  Float16() = default;
  explicit Float16(float value) {
    const uint32_t all = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = all & 0x7fffffff;
    // The last place of 0.5f is that of a denormal half, so the addition does the rounding.
    const uint32_t denormal = std::bit_cast<uint32_t>(std::abs(value) + 0.5f) - 0x3f000000;
    const uint32_t normal = (magnitude - kRebias + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    const uint32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    const uint32_t finite = magnitude < 0x38800000 ? denormal : normal;
    bits = static_cast<uint16_t>((magnitude < 0x47800000 ? finite : special) | (all >> 31 << 15));
  }
  explicit Float16(double value) : Float16(round_to_odd(value)) {}
  explicit Float16(std::integral auto value) : Float16(static_cast<float>(value)) {}

  operator float() const {
    const uint32_t magnitude = bits & 0x7fffu;
    const float denormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24f;
    const uint32_t normal = (magnitude << 13) + (magnitude < 0x7c00 ? kRebias : 2 * kRebias);
    const uint32_t wide = magnitude < 0x400 ? std::bit_cast<uint32_t>(denormal) : normal;
    return std::bit_cast<float>(wide | (uint32_t{bits} >> 15 << 31));
  }

  static constexpr uint32_t kRebias = (127 - 15) << 23;
  uint16_t bits;
};

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value) {
    const uint32_t all = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = all + 0x7fff + ((all >> 16) & 1);
    bits = static_cast<uint16_t>((value == value ? rounded : all | 0x400000) >> 16);
  }
  explicit BFloat16(double value) : BFloat16(round_to_odd(value)) {}
  explicit BFloat16(std::integral auto value) : BFloat16(round_to_odd(value)) {}

  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

template <class T>
inline constexpr bool is_half = std::same_as<T, Float16> || std::same_as<T, BFloat16>;

// The type that arithmetic on a stored T is done in.
template <class T>
using Compute = std::conditional_t<is_half<T>, float, T>;

// A cast between element types that is defined for every value. A float that no integer of the
// working width holds becomes the lowest one, as in PyTorch on x86; narrower integers then wrap.
template <class To, class From>
To convert(From value) {
  if constexpr (std::same_as<To, From>) {
    return value;
  } else if constexpr (is_half<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::same_as<To, bool>) {
    return value != 0;
  } else if constexpr (std::integral<To> && std::floating_point<From>) {
    using Working = std::conditional_t<sizeof(To) == 8 || std::is_unsigned_v<To>, int64_t, int32_t>;
    constexpr auto lowest = static_cast<From>(std::numeric_limits<Working>::min());
    return static_cast<To>(static_cast<Working>(std::abs(value) < -lowest ? value : lowest));
  } else {
    return static_cast<To>(value);
  }
}

// Calls `visitor`, written as [&]<class T>() {...}, with the type that `dtype` is stored as.
template <class Visitor>
constexpr decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::Bool: return visitor.template operator()<bool>();
    case DType::UInt8: return visitor.template operator()<uint8_t>();
    case DType::Int8: return visitor.template operator()<int8_t>();
    case DType::Int16: return visitor.template operator()<int16_t>();
    case DType::Int32: return visitor.template operator()<int32_t>();
    case DType::Int64: return visitor.template operator()<int64_t>();
    case DType::Float16: return visitor.template operator()<Float16>();
    case DType::BFloat16: return visitor.template operator()<BFloat16>();
    case DType::Float32: return visitor.template operator()<float>();
    case DType::Float64: return visitor.template operator()<double>();
  }
  __builtin_unreachable();
}

}  // namespace proa
