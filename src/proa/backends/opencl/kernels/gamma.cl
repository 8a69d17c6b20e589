// The logarithm of the gamma function, and its derivatives.

#define FAR 10  // where the asymptotic series start to serve
#define TERMS 8

// The Bernoulli numbers B(2), B(4), ...
constant work kBernoulli[TERMS] = {(work)1 / 6,   (work)-1 / 30,    (work)1 / 42,
                                   (work)-1 / 30, (work)5 / 66,     (work)-691 / 2730,
                                   (work)7 / 6,   (work)-3617 / 510};

// Where digamma is 0, as a sum of two numbers.
#if FLOAT_BITS == 64
#define PI M_PI
#define ROOT 1.4616321449683622
#define ROOT_REST 9.549995429965697e-17
#else
#define PI M_PI_F
#define ROOT 1.46163213253021240f
#define ROOT_REST 1.24381498e-8f
#endif

// Far out, digamma(y) = log(y) - 1 / (2 y) - P(1 / y^2). Gives (P(a) - P(b)) / (a - b).
work series_slope(work a, work b) {
  work slope = 0, at_b = 0;
  for (int k = TERMS; k > 0; --k) {
    at_b = at_b * b + kBernoulli[k - 1] / (2 * k);
    slope = slope * a + at_b;
  }
  return slope;
}

// Near the root it is a multiple of the distance from there, so that nothing cancels.
work positive_digamma(work x) {
  if (!(x < FAR)) return log(x) - (0.5f + series_slope(1 / (x * x), 0) / x) / x;
  const work u = 1 / (x + FAR), v = 1 / (ROOT + FAR), distance = (x - ROOT) - ROOT_REST;
  work slope = u * v * (0.5f + (u + v) * series_slope(u * u, v * v));
  for (int k = FAR - 1; k >= 0; --k) slope += 1 / ((x + k) * (ROOT + k));
  return log1p(distance * v) + distance * slope;
}

work digamma(work x) {
  if (x == 0) return -1 / x;
  if (!(x < 0)) return positive_digamma(x);
  const work part = x - round(x);
  return fabs(part) > 0 ? positive_digamma(1 - x) - PI * cospi(part) / sinpi(part) : NAN;
}

// The sum of (x + k)^-s over k = 0, 1, ..., for x > 0. Euler and Maclaurin's formula gives its
// tail.
work positive_zeta(int s, work x) {
  work near = 0;
  for (; x < FAR + 2 * s; x += 1) near += pown(x, -s);
  const work u = 1 / x;
  work rest = (work)1 / (s - 1) + u / 2, factor = s * u * u / 2;
  for (int k = 1; k <= TERMS; ++k) {
    rest += kBernoulli[k - 1] * factor;
    factor *= u * u * (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2));
  }
  return near + rest * pown(x, 1 - s);
}

work zeta(int s, work x) {
  if (!(x <= 0)) return positive_zeta(s, x);
  if (x == floor(x)) return INFINITY;
  const work negatives = positive_zeta(s, ceil(x) - x) - positive_zeta(s, 1 - x);
  return positive_zeta(s, x - floor(x)) + (s % 2 ? -negatives : negatives);
}

kernel void log_gamma(long count, global const item* in, long order, work scale, global item* out) {
  const long own = get_global_id(0);
  if (own >= count) return;
  const work x = load(in, own);
  store(out, own, order == 0 ? lgamma(x) : order == 1 ? digamma(x) : scale * zeta(order, x));
}
