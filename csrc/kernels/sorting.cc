// Kernels that order elements: ranks, binary searches and running extremes.
#include <algorithm>
#include <bit>
#include <limits>
#include <type_traits>

#include "core/pool.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

constexpr int64_t kElementsPerTask = 4096;
constexpr int64_t kFewEntries = 32;  // up to here, counting smaller keys beats any sort

// Unsigned numbers in the order of the elements: NaN is above everything, and -0.0 is 0.0.
template <class T>
auto key_of(T x) {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Key sign = Key{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_integral_v<T>) {
    return Key(x) ^ sign;
  } else {
    const Key bits = std::bit_cast<Key>(x + T{0});
    const Key negative = Key{0} - (bits >> (8 * sizeof(T) - 1));
    return (bits ^ (negative | sign)) | (Key{0} - Key(x != x));
  }
}

// The index breaks ties, so that no two entries are equal and any sort of them is stable.
template <class Key>
struct Entry {
  Key key;
  Key index;

  bool operator<(const Entry& other) const {
    if constexpr (sizeof(Key) == 4) {
      return (uint64_t{key} << 32 | index) < (uint64_t{other.key} << 32 | other.index);
    } else {
      return key < other.key || (key == other.key && index < other.index);
    }
  }
};

// Sorts by key, keeping the order of equal ones. The result lies in `entries`.
template <class Key>
void sort_entries(Entry<Key>* entries, Entry<Key>* spare, int64_t count) {
  if (count <= kFewEntries) {
    for (int64_t i = 0; i < count; ++i) {
      int64_t rank = 0;
      for (int64_t j = 0; j < i; ++j) rank += entries[j].key <= entries[i].key;
      for (int64_t j = i + 1; j < count; ++j) rank += entries[j].key < entries[i].key;
      spare[rank] = entries[i];
    }
    std::copy_n(spare, count, entries);
    return;
  }
  Key low = entries[0].key, high = low;
  for (int64_t i = 0; i < count; ++i) {
    low = std::min(low, entries[i].key);
    high = std::max(high, entries[i].key);
  }
  if (low == high) return;

  // A radix sort from the top, over just the range that the keys span.
  constexpr int kMostBits = 10;
  const int bits = std::min<int>(std::bit_width(uint64_t(count)), kMostBits);
  const int shift = std::max<int>(int(std::bit_width(Key(high - low))) - bits, 0);
  const auto bucket_of = [=](const Entry<Key>& entry) { return (entry.key - low) >> shift; };
  const int64_t buckets = ((high - low) >> shift) + 1;
  Key ends[(1 << kMostBits) + 1];
  std::fill_n(ends, buckets + 1, 0);
  for (int64_t i = 0; i < count; ++i) ++ends[bucket_of(entries[i]) + 1];
  for (int64_t b = 0; b < buckets; ++b) ends[b + 1] += ends[b];
  for (int64_t i = 0; i < count; ++i) spare[ends[bucket_of(entries[i])]++] = entries[i];
  for (int64_t b = 0, start = 0; shift > 0 && b < buckets; start = ends[b++]) {
    const int64_t size = ends[b] - start;
    if (size > 8) sort_entries(spare + start, entries + start, size);
  }
  // What is still out of order lies in small buckets, so this insertion sort has little to do.
  for (int64_t i = 0; i < count; ++i) {
    int64_t j = i;
    for (; j > 0 && spare[i].key < entries[j - 1].key; --j) entries[j] = entries[j - 1];
    entries[j] = spare[i];
  }
}

// Leaves the `wanted` first entries of a line among those in `entries`, and gives how many it left.
template <class Key, class Keys>
int64_t keep_first(const Keys& key_at, int64_t length, int64_t wanted, Entry<Key>* entries) {
  const int64_t room = std::min(2 * wanted + 8, length);
  int64_t count = 0, i = 0;
  for (; i < room; ++i) entries[count++] = {key_at(i), Key(i)};
  while (i < length) {
    std::nth_element(entries, entries + wanted - 1, entries + count);
    const Key bar = entries[wanted - 1].key;
    for (count = wanted; i < length && count < room; ++i) {
      if (const Key key = key_at(i); key < bar) entries[count++] = {key, Key(i)};
    }
  }
  return count;
}

// A dense array as lines along one dimension. A 0-d array is one line.
struct Lines {
  Lines(const Array& array, int64_t dim) : length(array.ndim() ? array.shape[dim] : 1) {
    for (int64_t d = dim + 1; d < array.ndim(); ++d) step *= array.shape[d];
    count = length ? array.numel() / length : 0;
  }

  int64_t start(int64_t line) const { return line / step * length * step + line % step; }
  int64_t grain() const { return ceil_div(kElementsPerTask, std::max<int64_t>(length, 1)); }

  int64_t length, step = 1, count;
};

template <class Key, class T>
void rank_lines(const T* input, Lines from, bool descending, int64_t start, int64_t* out,
                Lines to) {
  const int64_t length = from.length, end = start + to.length;
  const Key flip = descending ? ~Key{0} : 0;
  parallel_for(from.count, from.grain(), [&](int64_t first, int64_t last) {
    const Scratch memory(2 * length * sizeof(Entry<Key>));
    Entry<Key>* entries = memory.as<Entry<Key>>();
    for (int64_t line = first; line < last; ++line) {
      const auto key_at = [x = input + from.start(line), step = from.step, flip](int64_t i) {
        return Key(key_of(x[i * step])) ^ flip;
      };
      const bool sorts_all = length <= kFewEntries || 4 * to.length > length;
      const bool few_lead = !sorts_all && 8 * end < length;
      const int64_t count = keep_first(key_at, length, few_lead ? end : length, entries);
      if (sorts_all) {
        sort_entries(entries, entries + length, length);
      } else {
        std::nth_element(entries, entries + end - 1, entries + count);
        if (start > 0) std::nth_element(entries, entries + start, entries + end - 1);
        std::sort(entries + start, entries + end - 1);
      }
      int64_t* ranks = out + to.start(line);
      for (int64_t i = start; i < end; ++i) ranks[(i - start) * to.step] = entries[i].index;
    }
  });
}

// Calls `body`, written as [&]<class T>(const T* elements) {...}, on a staged array.
template <class Body>
void with_elements(const Staged& array, const Body& body) {
  if (array->dtype == DType::Float32) return body(array.as<float>());
  if (array->dtype == DType::Float64) return body(array.as<double>());
  body(array.as<int64_t>());
}

}  // namespace

void ranked(const Array& input, int64_t dim, bool descending, int64_t start, int64_t,
            const Array& result) {
  if (result.numel() == 0) return;
  const Lines from(input, dim), to(result, dim);
  with_elements(dense(input), [&]<class T>(const T* x) {
    if constexpr (sizeof(T) == 4) {
      if (from.length <= std::numeric_limits<uint32_t>::max()) {
        return rank_lines<uint32_t>(x, from, descending, start, result.as<int64_t>(), to);
      }
    }
    rank_lines<uint64_t>(x, from, descending, start, result.as<int64_t>(), to);
  });
}

void sorted_places(const Array& sequence, const Array& values, bool right, const Array& result) {
  if (result.numel() == 0) return;
  const int64_t length = sequence.shape[sequence.ndim() - 1];
  const int64_t per_row = values.shape[values.ndim() - 1];
  const Staged wanted = dense(values);
  with_elements(dense(sequence), [&]<class T>(const T* rows) {
    parallel_for(result.numel(), kElementsPerTask / 8, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const T value = wanted.as<T>()[i];
        const T* row = rows + (per_row == result.numel() ? 0 : i / per_row * length);
        const auto search = [&](auto precedes) {
          int64_t low = 0;
          for (int64_t span = length; span > 1; span -= span / 2) {
            low += (span / 2) & -int64_t{precedes(row[low + span / 2 - 1])};
          }
          return low + (length > 0 && precedes(row[low]));
        };
        result.as<int64_t>()[i] = value != value ? search([=](T x) { return right || x == x; })
                                  : right        ? search([=](T x) { return x <= value; })
                                                 : search([=](T x) { return x < value; });
      }
    });
  });
}

void running_extreme(const Array& input, int64_t dim, bool largest, const Array& result) {
  if (result.numel() == 0) return;
  const Lines lines(input, dim);
  with_elements(dense(input), [&]<class T>(const T* elements) {
    parallel_for(lines.count, lines.grain(), [&](int64_t first, int64_t last) {
      for (int64_t line = first; line < last; ++line) {
        const T* x = elements + lines.start(line);
        int64_t* out = result.as<int64_t>() + lines.start(line);
        T best = x[0];
        for (int64_t i = 0, at = 0; i < lines.length; ++i) {
          const T next = x[i * lines.step];
          if (next != next || (largest ? next >= best : next <= best)) best = next, at = i;
          out[i * lines.step] = at;
        }
      }
    });
  });
}

}  // namespace proa::kernels
