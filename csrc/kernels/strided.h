// Walks N strided arrays together, along as few and as long axes as their layouts allow.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/array.h"

namespace proa::kernels {

// A block of a walk: `columns` along its innermost axis by `rows` along the next.
struct Tile {
  int64_t columns;
  int64_t rows;
};

// The distances, in elements, between neighbours in a tile.
struct Steps {
  int64_t column;
  int64_t row;
};

template <int N>
class StridedWalk {
 public:
  // One position for each operand, in elements from its `data`.
  using Offsets = std::array<int64_t, N>;

  // The operands broadcast to the first, which must not be empty, and are walked in its memory
  // order. A null operand stays at offset 0.
  explicit StridedWalk(const std::array<const Array*, N>& operands) {
    const Dims& shape = operands[0]->shape;
    for (int64_t back = 1; back <= shape.size(); ++back) {
      Axis axis{shape[shape.size() - back], {}};
      if (axis.size == 1) continue;
      for (int i = 0; i < N; ++i) {
        const int64_t d = operands[i] ? operands[i]->ndim() - back : -1;
        if (d >= 0 && operands[i]->shape[d] != 1) axis.strides[i] = operands[i]->strides[d];
      }
      axes_.push_back(axis);
      for (Axis* a = &axes_.back(); a != axes_.begin() && a->strides[0] < a[-1].strides[0]; --a) {
        std::swap(a[0], a[-1]);
      }
    }
    coalesce();
    while (axes_.size() < 2) axes_.push_back({1, {}});
  }

  // The whole of the two innermost axes.
  Tile plane() const { return {axes_[0].size, axes_[1].size}; }
  Steps steps(int operand) const { return {axes_[0].strides[operand], axes_[1].strides[operand]}; }

  // If `operand` lies densest along an outer axis, makes that the axis of rows and returns true:
  // squarish tiles then use all of each cache line that they touch.
  bool transposes(int operand) {
    Axis* densest = axes_.begin();
    for (Axis& axis : axes_) {
      const int64_t stride = axis.strides[operand];
      if (stride != 0 && stride < densest->strides[operand]) densest = &axis;
    }
    if (densest == axes_.begin()) return false;
    std::rotate(axes_.begin() + 1, densest, densest + 1);
    return true;
  }

  // Where the plane holds only a few elements, makes the longest outer axis that of rows.
  void lengthen_rows() {
    if (axes_[0].size * axes_[1].size >= 32) return;
    Axis* longest = std::max_element(axes_.begin() + 1, axes_.end(),
                                     [](const Axis& a, const Axis& b) { return a.size < b.size; });
    std::rotate(axes_.begin() + 1, longest, longest + 1);
  }

  int64_t tile_count(Tile tile) const {
    int64_t count = 1;
    for (int64_t d = 0; d < axes_.size(); ++d) count *= tiles_along(d, tile);
    return count;
  }

  // Calls body(offsets, size) for the tiles numbered [first, last); those at an edge are smaller.
  template <class Body>
  void for_each_tile(Tile tile, int64_t first, int64_t last, const Body& body) const {
    Dims index(axes_.size());
    Offsets offsets{};
    const auto move = [&](int64_t d, int64_t distance) {
      index[d] += distance;
      for (int i = 0; i < N; ++i) offsets[i] += distance * axes_[d].strides[i];
    };
    for (int64_t d = 0, rest = first; rest > 0; rest /= tiles_along(d++, tile)) {
      move(d, rest % tiles_along(d, tile) * span(d, tile));
    }
    for (int64_t number = first; number < last; ++number) {
      body(offsets, Tile{std::min(tile.columns, axes_[0].size - index[0]),
                         std::min(tile.rows, axes_[1].size - index[1])});
      for (int64_t d = 0; d < axes_.size(); ++d) {
        move(d, span(d, tile));
        if (index[d] < axes_[d].size) break;
        move(d, -index[d]);
      }
    }
  }

  // Calls body(offsets, count) for every run along the innermost axis.
  template <class Body>
  void for_each_run(const Body& body) const {
    const Tile run{axes_[0].size, 1};
    for_each_tile(run, 0, tile_count(run),
                  [&](const Offsets& offsets, Tile) { body(offsets, run.columns); });
  }

 private:
  struct Axis {
    int64_t size;
    Offsets strides;
  };

  static int64_t span(int64_t d, Tile tile) {
    return d == 0 ? tile.columns : d == 1 ? tile.rows : 1;
  }

  int64_t tiles_along(int64_t d, Tile tile) const {
    const int64_t step = span(d, tile);
    return axes_[d].size <= step ? 1 : (axes_[d].size + step - 1) / step;
  }

  void coalesce() {
    int64_t kept = 0;
    for (int64_t d = 1; d < axes_.size(); ++d) {
      Axis& inner = axes_[kept];
      bool continues = true;
      for (int i = 0; i < N; ++i) continues &= axes_[d].strides[i] == inner.strides[i] * inner.size;
      if (continues) {
        inner.size *= axes_[d].size;
      } else {
        axes_[++kept] = axes_[d];
      }
    }
    while (axes_.size() > kept + 1) axes_.pop_back();
  }

  SmallVector<Axis, 5> axes_;  // innermost first, and at least two
};

// The largest tile of about `elements` within `plane`, of whole rows where they fit.
inline Tile row_major_tile(Tile plane, int64_t elements) {
  if (plane.columns * plane.rows <= elements) return plane;
  if (plane.columns >= elements) return {elements, 1};
  return {plane.columns, elements / plane.columns};
}

// Likewise, but as near to `side` by `side` as `plane` allows.
inline Tile square_tile(Tile plane, int64_t side) {
  const int64_t columns = plane.rows < side ? side * side / plane.rows : side;
  return row_major_tile({std::min(plane.columns, columns), plane.rows}, side * side);
}

}  // namespace proa::kernels
