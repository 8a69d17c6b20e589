#include "kernels/copy.h"

#include <array>
#include <cstring>

#include "core/half.h"
#include "core/isa.h"
#include "core/pool.h"

namespace proa::kernels {
namespace {

constexpr int64_t kTileElements = 8192;
constexpr int64_t kTransposeSide = 32;
constexpr int64_t kTilesPerTask = 4;

// The compiler vectorises loads of bytes, but not of bools.
template <class T>
using Loaded = std::conditional_t<std::same_as<T, bool>, uint8_t, T>;

template <class From, class To>
void convert_rows(const From* from, int64_t from_step, To* to, int64_t to_step, Tile size) {
  const auto rows = [=] {
    for (int64_t r = 0; r < size.rows; ++r) {
      const From* __restrict source = from + r * from_step;
      To* __restrict target = to + r * to_step;
      for (int64_t c = 0; c < size.columns; ++c) target[c] = convert<To>(source[c]);
    }
  };
  // Only conversions to and from float32 are common enough to be built for each vector width.
  if constexpr (std::same_as<From, float> || std::same_as<To, float>) {
    vectorized(rows);
  } else {
    rows();
  }
}

template <class From, class To>
void convert_tile(const void* source, Steps from_steps, void* target, Steps to_steps, Tile size) {
  const From* from = static_cast<const From*>(source);
  To* to = static_cast<To*>(target);
  if (from_steps.column == 1 && to_steps.column == 1 && size.columns >= 8) {
    return convert_rows(from, from_steps.row, to, to_steps.row, size);
  }
  if (from_steps.column == 0 && to_steps.column == 1 && size.columns >= 8) {
    for (int64_t r = 0; r < size.rows; ++r) {
      std::fill_n(to + r * to_steps.row, size.columns, convert<To>(from[r * from_steps.row]));
    }
    return;
  }
  for (int64_t r = 0; r < size.rows; ++r, from += from_steps.row, to += to_steps.row) {
    for (int64_t c = 0; c < size.columns; ++c) {
      to[c * to_steps.column] = convert<To>(from[c * from_steps.column]);
    }
  }
}

// Covers each row, of at least kChunk elements, with chunks of that size. The last overlaps its
// neighbour, so no scalar tail is needed, and the shortest rows need no loop either.
template <int kChunk, class Write>
void cover_rows(Tile size, const Write& write) {
  const int64_t last = size.columns - kChunk;
  const auto rows = [&](int64_t leading_chunks) {
    for (int64_t r = 0; r < size.rows; ++r) write(r, leading_chunks, last);
  };
  const int64_t leading_chunks = (size.columns - 1) / kChunk;
  switch (leading_chunks) {
    case 0: return rows(0);
    case 1: return rows(1);
    case 2: return rows(2);
    case 3: return rows(3);
    default: return rows(leading_chunks);
  }
}

template <class Word, int kChunk>
struct Repeated {
  explicit Repeated(const Word* from) {
    Word word;
    std::memcpy(&word, from, sizeof word);
    words = Words{} + word;
  }
  void store(Word* to) const { std::memcpy(to, &words, sizeof words); }

  using Words [[gnu::vector_size(kChunk * sizeof(Word))]] = Word;
  Words words;
};

template <class Word, int kChunk>
[[gnu::flatten]] void move_rows(const Word* from, Steps from_steps, Word* to, int64_t to_step,
                                Tile size) {
  if (from_steps.column == 0) {
    cover_rows<kChunk>(size, [=](int64_t r, int64_t leading_chunks, int64_t last) {
      const Repeated<Word, kChunk> chunk(from + r * from_steps.row);
      for (int64_t i = 0; i < leading_chunks; ++i) chunk.store(to + r * to_step + i * kChunk);
      chunk.store(to + r * to_step + last);
    });
    return;
  }
  cover_rows<kChunk>(size, [=](int64_t r, int64_t leading_chunks, int64_t last) {
    const auto move = [=](int64_t c, int64_t count) {
      std::memcpy(to + r * to_step + c, from + r * from_steps.row + c, count * sizeof(Word));
    };
    if (leading_chunks > 16) return move(0, size.columns);
    for (int64_t i = 0; i < leading_chunks; ++i) move(i * kChunk, kChunk);
    move(last, kChunk);
  });
}

// Elements that keep their dtype move as plain words, through memcpy since they are not Words.
template <class Word>
void move_tile(const void* source, Steps from_steps, void* target, Steps to_steps, Tile size) {
  const Word* from = static_cast<const Word*>(source);
  Word* to = static_cast<Word*>(target);
  constexpr int kChunk = 16 / sizeof(Word);
  if (to_steps.column == 1 && from_steps.column <= 1 && size.columns >= kChunk) {
    if (size.columns < 2 * kChunk || active_isa() == Isa::Baseline) {
      return move_rows<Word, kChunk>(from, from_steps, to, to_steps.row, size);
    }
    return vectorized(
        [=] { move_rows<Word, 2 * kChunk>(from, from_steps, to, to_steps.row, size); });
  }
  if (from_steps.column == 0 && to_steps.column == 1 && to_steps.row == size.columns) {
    // One store for each narrow row: what spills over is overwritten by the rows that follow.
    for (; size.rows >= kChunk; --size.rows, from += from_steps.row, to += to_steps.row) {
      Repeated<Word, kChunk>(from).store(to);
    }
  }
  if (size.columns < 8 && size.rows > size.columns) {
    std::swap(size.columns, size.rows);
    std::swap(from_steps.column, from_steps.row);
    std::swap(to_steps.column, to_steps.row);
  }
  for (int64_t r = 0; r < size.rows; ++r, from += from_steps.row, to += to_steps.row) {
#pragma GCC unroll 4
    for (int64_t c = 0; c < size.columns; ++c) {
      std::memcpy(to + c * to_steps.column, from + c * from_steps.column, sizeof(Word));
    }
  }
}

template <class From, class To>
constexpr TileCopy tile_copy_for() {
  if constexpr (!std::same_as<From, To>) return convert_tile<Loaded<From>, To>;
  if (sizeof(To) == 1) return move_tile<uint8_t>;
  if (sizeof(To) == 2) return move_tile<uint16_t>;
  return sizeof(To) == 4 ? move_tile<uint32_t> : move_tile<uint64_t>;
}

constexpr auto kTileCopies = [] {
  std::array<std::array<TileCopy, kDTypeCount>, kDTypeCount> table{};
  for (int from = 0; from < kDTypeCount; ++from) {
    for (int to = 0; to < kDTypeCount; ++to) {
      table[from][to] = visit_dtype(static_cast<DType>(from), [&]<class From>() {
        return visit_dtype(static_cast<DType>(to),
                           []<class To>() { return tile_copy_for<From, To>(); });
      });
    }
  }
  return table;
}();

}  // namespace

TileCopy tile_copy(DType from, DType to) {
  return kTileCopies[static_cast<int>(from)][static_cast<int>(to)];
}

void copy(const Array& input, const Array& out) {
  const int64_t count = out.numel();
  if (count == 0) return;
  const TileCopy copy_tile = tile_copy(input.dtype, out.dtype);
  if (count <= kTileElements && out.is_contiguous()) {
    const int64_t given = input.numel();
    if (given == 1 || (given == count && input.is_contiguous())) {
      return copy_tile(input.data, {given != 1, 0}, out.data, {1, 0}, {count, 1});
    }
  }

  StridedWalk<2> walk({&out, &input});
  walk.lengthen_rows();
  const Tile tile = walk.transposes(1) ? square_tile(walk.plane(), kTransposeSide)
                                       : row_major_tile(walk.plane(), kTileElements);
  const int64_t grain = kTilesPerTask * kTileElements / (tile.columns * tile.rows);
  parallel_for(walk.tile_count(tile), grain, [&](int64_t first, int64_t last) {
    walk.for_each_tile(tile, first, last, [&](const auto& offsets, Tile size) {
      copy_tile(input.as<char>() + offsets[1] * itemsize(input.dtype), walk.steps(1),
                out.as<char>() + offsets[0] * itemsize(out.dtype), walk.steps(0), size);
    });
  });
}

void cast(const Array& input, DType, const Array& out) { copy(input, out); }

}  // namespace proa::kernels
