// Kernels whose work depends on which elements hold.
#include <algorithm>
#include <cstring>
#include <string>

#include "core/error.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

// Gives how many positions hold. It writes those that fit, and never branches on one element.
int64_t list_positions(const uint8_t* mask, int64_t length, int64_t* out, int64_t size) {
  int64_t found = 0, i = 0;
  for (; i + 8 <= length && found + 8 <= size; i += 8) {
    uint64_t block;
    std::memcpy(&block, mask + i, 8);
    if (block == 0) continue;
    for (int64_t j = i; j < i + 8; ++j) {
      out[found] = j;
      found += mask[j] != 0;
    }
  }
  for (; i < length; ++i) {
    if (!mask[i]) continue;
    if (found < size) out[found] = i;
    ++found;
  }
  return found;
}

int64_t repeat_positions(const int64_t* counts, int64_t length, int64_t* out, int64_t size) {
  int64_t found = 0;
  for (int64_t i = 0; i < length; ++i) {
    if (counts[i] < 0) {
      fail(ErrorKind::ValueError, "counts must not be negative, but count ", i, " is ", counts[i]);
    }
    if (counts[i] <= size - found) std::fill_n(out + found, counts[i], i);
    if (__builtin_add_overflow(found, counts[i], &found)) {
      fail(ErrorKind::ShapeError, "the counts give too many elements to count");
    }
  }
  return found;
}

}  // namespace

void repeated_positions(const Array& counts, int64_t size, const Array& result) {
  int64_t* out = result.as<int64_t>();
  const int64_t length = counts.numel();
  const int64_t total = counts.dtype == DType::Bool && counts.is_contiguous()
                            ? list_positions(counts.as<uint8_t>(), length, out, size)
                            : repeat_positions(dense(counts).as<int64_t>(), length, out, size);
  if (total != size) fail(ErrorKind::ShapeError, "the counts add up to ", total, ", not ", size);
}

void checked(const Array& input, const Array& condition, const std::string& message,
             const Array& result) {
  const Temporary flags(condition.shape, DType::Bool);
  copy(condition, flags.array);
  const int64_t count = condition.numel();
  if (count > 0 && std::memchr(flags.array.data, 0, count)) fail(ErrorKind::ValueError, message);
  copy(input, result);
}

}  // namespace proa::kernels
