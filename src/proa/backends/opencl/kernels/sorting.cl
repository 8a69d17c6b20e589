// A stable merge sort of `count` lines of `size` keys, with the place that each key came from.
// Only the first `kept` of each sorted run are made, which is all that the least `kept` need.

// Sorts runs of `run` keys, by counting for each key those that go before it.
kernel void sort_short_runs(long count, long size, long run, global const ulong* keys,
                            global ulong* sorted, global uint* order) {
  const long line = get_global_id(0) / size, own = get_global_id(0) - line * size;
  if (line >= count) return;
  keys += line * size;
  const long first = own & -run, end = lesser(first + run, size);
  const ulong key = keys[own];
  long to = line * size + first;
  for (long i = first; i < end; ++i) to += (keys[i] < key) | ((keys[i] == key) & (i < own));
  sorted[to] = key;
  order[to] = own;
}

// Merges pairs of runs. Each of a pair's `pieces` work-items makes `span` entries of the result.
kernel void merge_runs(long count, long size, long run, long kept, long pieces, long span,
                       global const ulong* keys, global const uint* order, global ulong* merged,
                       global uint* merged_order) {
  const long pairs = (size + 2 * run - 1) / (2 * run), pair = get_global_id(0) / pieces;
  const long line = pair / pairs, start = (pair - line * pairs) * 2 * run;
  const long left = line * size + start, lefts = lesser(lesser(run, kept), size - start);
  const long right = left + run, rights = greater(lesser(lesser(run, kept), size - start - run), 0);
  const long first = (get_global_id(0) - pair * pieces) * span;
  const long end = lesser(lesser(first + span, kept), lefts + rights);
  if (line >= count || first >= end) return;

  // How many of the entries before `first` come from the left.
  long a = greater(first - rights, 0);
  for (long high = lesser(first, lefts); a < high;) {
    const long middle = (a + high) / 2;
    if (keys[left + middle] <= keys[right + first - 1 - middle]) {
      a = middle + 1;
    } else {
      high = middle;
    }
  }
  for (long i = first; i < end; ++i) {
    const long b = i - a;
    const bool from_left = b >= rights || (a < lefts && keys[left + a] <= keys[right + b]);
    const long from = from_left ? left + a : right + b;
    merged[left + i] = keys[from];
    merged_order[left + i] = order[from];
    a += from_left;
  }
}
