// Kernels that check indices or conditions, and only move items, of any dtype of their size.
// A walk is over the tensors in the order of the kernel's parameters.

kernel void gather(WALK, global item* out, global const item* x, INDEX, long size, long stride,
                   STATUS) {
  const Stretch own = own_stretch(walk, span);
  const long run = own.step.z == 0 ? own.count : 1;  // how many elements share an index
  for (long first = 0; first < own.count; first += run) {
    const long place = index_at(index, wide, AT(own, z, first));
    if (place < 0 || place >= size) {
      FAULT(place, 0, 0);
      return;
    }
    for (long c = first; c < first + run; ++c)
      out[AT(own, x, c)] = x[AT(own, y, c) + place * stride];
  }
}

kernel void wrap_index(WALK, global long* out, INDEX, long size, STATUS) {
  const Stretch own = own_stretch(walk, span);
  for (long c = 0; c < own.count; ++c) {
    const long place = index_at(index, wide, AT(own, y, c));
    if (place < -size || place >= size) FAULT(place, 0, 0);
    out[AT(own, x, c)] = place < 0 ? place + size : place;
  }
}

kernel void check_all(WALK, global const uchar* condition, STATUS) {
  const Stretch own = own_stretch(walk, span);
  for (long c = 0; c < own.count; ++c) {
    if (!condition[AT(own, x, c)]) FAULT(0, 0, 0);
  }
}
