// Elements lie in memory as `item`, and are computed with as `work`.

typedef ITEM_stored item;
typedef ITEM work;

#define load ITEM_load
#define store ITEM_store

#define INLINE __attribute__((always_inline))

// Some drivers call their built-in functions where they could inline them.
long lesser(long a, long b) { return a < b ? a : b; }
long greater(long a, long b) { return a > b ? a : b; }

#if FLOAT_BITS
bool is_nan(work value) { return value != value; }
#else
bool is_nan(work value) { return false; }
#endif
