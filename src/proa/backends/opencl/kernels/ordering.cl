// Kernels that compare elements. NaN is above everything, and -0.0 is 0.0.

// Unsigned numbers in the order of the elements.
ulong key_of(work value) {
  const ulong sign = 1UL << 63;
#if FLOAT_BITS == 0
  return (ulong)(long)value ^ sign;
#else
#if FLOAT_BITS == 64
  const ulong bits = as_ulong(value);
#else
  const ulong bits = (ulong)as_uint(value) << 32;
#endif
  const ulong size = bits & ~sign;
  return is_nan(value) ? ULONG_MAX : bits & sign ? sign - size : sign + size;
#endif
}

// The walk is over (keys, x).
kernel void value_keys(WALK, global ulong* keys, global const item* x, long descending) {
  const Stretch own = own_stretch(walk, span);
  for (long c = 0; c < own.count; ++c) {
    const ulong key = key_of(load(x, AT(own, y, c)));
    keys[AT(own, x, c)] = descending ? ~key : key;
  }
}

// The walk is over (out, order).
kernel void write_ranks(WALK, global long* out, global const uint* order) {
  const Stretch own = own_stretch(walk, span);
  for (long c = 0; c < own.count; ++c) out[AT(own, x, c)] = order[AT(own, y, c)];
}

kernel void sorted_places(long count, long per_row, long size, global const item* sequence,
                          global const item* values, long right, global long* out) {
  const long own = get_global_id(0), row = own / per_row * size;
  if (own >= count) return;
  const ulong wanted = key_of(load(values, own));
  long low = 0;
  for (long span = size; span > 0; span = span > 1 ? span - span / 2 : 0) {
    const long step = greater(span / 2, 1);
    const ulong key = key_of(load(sequence, row + low + step - 1));
    low += (right ? key <= wanted : key < wanted) ? step : 0;
  }
  out[own] = low;
}

// Leaves `members` finalists of each line's `entries`, which are `candidates` or else all its
// places. The first extreme wins, and NaN is as extreme as can be. Both lists are laid out as `x`.
kernel void find_extremes(long count, long size, long inner, long entries, long members,
                          global const item* x, global const long* candidates, long largest,
                          global long* finalists) {
  const long own = get_global_id(0), block = own / (members * inner), column = own % inner;
  if (own >= count * members) return;
  x += block * size * inner + column;
  long found = LONG_MAX;
  work best = 0;
  for (long i = own / inner % members; i < entries; i += members) {
    const long place = candidates ? candidates[(block * entries + i) * inner + column] : i;
    const work next = load(x, place * inner);
    if (found != LONG_MAX && (largest ? next < best : next > best)) continue;
    const bool beats = (largest ? next > best : next < best) || (is_nan(next) && !is_nan(best));
    const bool ties = next == best || (is_nan(next) && is_nan(best));
    if (found == LONG_MAX || beats || (ties && place < found)) {
      found = place;
      best = next;
    }
  }
  finalists[own] = found;
}
