// Matrices whose element (z, i, j) lies at batches[z] + rows[i] + columns[j], so that one kernel
// serves any strides, and the patches of an image too. X is a vector of WIDTH elements.

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define EACH_LANE UNROLL for (int j = 0; j < WIDTH; ++j)
// Unlike `min`, it takes an int and a long.
#define LEAST(a, b) ((a) < (b) ? (a) : (b))

typedef __global const INDEX* Offsets;

typedef struct {
  Offsets batches, rows, columns;
} Layout;

typedef union {
  X vector;
  X_scalar lanes[WIDTH];
} Lanes;

// The tables of a kernel's matrices follow one another.
INLINE Layout next_layout(Offsets* tables, INDEX batches, INDEX rows, INDEX columns) {
  const Layout layout = {*tables, *tables + batches, *tables + batches + rows};
  *tables = layout.columns + columns;
  return layout;
}

// Whether the WIDTH offsets from `first` exist, and are consecutive.
INLINE bool is_vector(Offsets offsets, INDEX first, INDEX end) {
  if (first + WIDTH > end) return false;
  INDEX gaps = 0;
  EACH_LANE gaps |= offsets[first + j] - offsets[first] - j;
  return gaps == 0;
}
