// A sum of TERMs that keeps what rounding takes from it, so its error does not grow with its
// length.

typedef struct {
  TERM sum, lost;
} Total;

#define NO_TERMS {(TERM)0, (TERM)0}

void add_term(Total* total, TERM term) {
  const TERM sum = total->sum + term;
  total->lost += (total->sum - sum) + term;
  total->sum = sum;
}

// After an infinite term, what is lost is NaN.
TERM value_of(Total total) {
  return total.lost - total.lost == 0 ? total.sum + total.lost : total.sum;
}
