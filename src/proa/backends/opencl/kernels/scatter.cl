// Folds `src` into `out` by `combine`. What meets in one place does so in the order of the index,
// and in one work-item, so the result is the same on every run.

work keep_last(work old, work next) { return next; }
work keep_maximum(work old, work next) { return next > old || is_nan(next) ? next : old; }
work keep_minimum(work old, work next) { return next < old || is_nan(next) ? next : old; }

// A work-item goes through all `entries` of its lines. The walk is over (out, src, index), without
// the indexed axis, along which they have the three strides.
kernel void scatter_in_turn(WALK, global item* restrict out, global const item* restrict src, INDEX,
                            long entries, long size, long out_stride, long src_stride,
                            long index_stride, STATUS) {
  const Stretch own = own_stretch(walk, span);
  const long run = own.step.z == 0 ? own.count : 1;  // how many elements share an index
  for (long entry = 0; entry < entries; ++entry) {
    for (long first = 0; first < own.count; first += run) {
      const long place = index_at(index, wide, AT(own, z, first) + entry * index_stride);
      if (place < 0 || place >= size) {
        FAULT(place, 0, 0);
        return;
      }
      for (long c = first; c < first + run; ++c) {
        const long to = AT(own, x, c) + place * out_stride;
        store(out, to, combine(load(out, to), load(src, AT(own, y, c) + entry * src_stride)));
      }
    }
  }
}

// The walk is over (keys, index).
kernel void index_keys(WALK, global ulong* keys, INDEX, long size, STATUS) {
  const Stretch own = own_stretch(walk, span);
  for (long c = 0; c < own.count; ++c) {
    const long place = index_at(index, wide, AT(own, y, c));
    if (place < 0 || place >= size) FAULT(place, 0, 0);
    keys[AT(own, x, c)] = place;
  }
}

// Takes ever longer steps, and then ever shorter ones.
long end_of_run(global const ulong* places, long first, long end) {
  long last = first, step = 1;
  for (; last + step < end && places[last + step] == places[first]; step *= 2) last += step;
  for (; step > 0; step /= 2) {
    if (last + step < end && places[last + step] == places[first]) last += step;
  }
  return last + 1;
}

// Each line of `places` is sorted, and `order` says where its entries came from. The first of equal
// ones does the work of all. The walk is over (out, src, places); only `places` moves along a line.
kernel void scatter_sorted(WALK, global item* out, global const item* src,
                           global const ulong* places, global const uint* order, long entries,
                           long size, long out_stride, long src_stride) {
  const Stretch own = own_stretch(walk, span);
  for (long c = 0; c < own.count; ++c) {
    const long first = AT(own, z, c), end = (first / entries + 1) * entries;
    const ulong place = places[first];
    if (place >= size || (first > end - entries && places[first - 1] == place)) continue;
    const long to = AT(own, x, c) + place * out_stride;
    work total = load(out, to);
    // With the end known beforehand, the loads need not wait for each other.
    const long stop = end_of_run(places, first, end);
    for (long entry = first; entry < stop; ++entry) {
      total = combine(total, load(src, AT(own, y, c) + order[entry] * src_stride));
    }
    store(out, to, total);
  }
}
