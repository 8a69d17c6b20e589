// A walk over three strided operands at once, of which each work-item has a short stretch.
//
// Row 0 of `walk` holds the operands' offsets and the number of axes. Each later row holds their
// strides along one axis and its size, from the innermost axis outwards.

#define WALK global const long4 *walk, long span

typedef struct {
  long4 at, step;
  long count;  // 0 beyond the end
} Stretch;

Stretch own_stretch(WALK) {
  const long4 columns = walk[1];
  const long pieces = (columns.w + span - 1) / span, rank = walk[0].w;
  long row = get_global_id(0) / pieces;
  const long first = (get_global_id(0) - row * pieces) * span;
  long4 at = walk[0] + first * columns;
  for (int axis = 2; axis <= rank; ++axis) {
    const long4 steps = walk[axis];
    const long further = row / steps.w;
    at += (row - further * steps.w) * steps;
    row = further;
  }
  const Stretch stretch = {at, columns, row == 0 ? lesser(span, columns.w - first) : 0};
  return stretch;
}

// Where element `c` of the stretch lies in operand x, y or z.
#define AT(stretch, operand, c) (stretch.at.operand + (c) * stretch.step.operand)

// Indices are int64 if `wide`, and otherwise int32.
#define INDEX global const int *index, long wide

long index_at(INDEX, long at) { return wide ? ((global const long*)index)[at] : index[at]; }
