// A sum of TERMs whose error does not grow with its length. Terms are added up in short stretches,
// and what rounding takes from one stretch is the start of the next.

#define STRETCH 16

typedef struct {
  TERM sum, recent;
  uint terms;
} Total;

#define NO_TERMS {(TERM)0, (TERM)0, 0}

TERM value_of(Total total) { return total.sum + total.recent; }

void add_term(Total* total, TERM term) {
  total->recent += term;
  if (++total->terms % STRETCH != 0) return;
  const TERM sum = value_of(*total), lost = (total->sum - sum) + total->recent;
  total->recent = lost - lost == 0 ? lost : (TERM)0;  // An infinite sum has lost nothing.
  total->sum = sum;
}
