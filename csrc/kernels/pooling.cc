// Pooling. Each lane of a vector holds a plane of its own, so that every kind of window vectorises,
// whatever its stride and however small the image.

#include "core/isa.h"
#include "core/pool.h"
#include "kernels/halving.h"
#include "kernels/lanes.h"
#include "kernels/staging.h"
#include "kernels/windows.h"

namespace proa::kernels {
namespace {

constexpr int64_t kTapsPerTask = 32768;

// Neighbouring planes, interleaved in scratch memory. A single plane is used where it lies.
template <class T, int kLanes>
class Bundle {
 public:
  using V = Vector<T, kLanes>;
  using Place = std::conditional_t<sizeof(T) == 4 && kLanes != 1, int32_t, int64_t>;
  using Places = Vector<Place, kLanes>;

  Bundle(int64_t first, int64_t count, T* scratch) : first_(first), count_(count), free_(scratch) {}

  // Each takes an array of all planes, and the size of one.
  const V* read(const T* planes, int64_t size) {
    if constexpr (kLanes == 1) return planes + first_ * size;
    T* items = std::exchange(free_, free_ + size * kLanes);
    interleave(planes + first_ * size, {size, count_, size}, items, kLanes);
    return reinterpret_cast<const V*>(items);
  }

  // Has `fill` compute the items.
  template <class Fill>
  void write(T* planes, int64_t size, const Fill& fill) {
    if constexpr (kLanes == 1) {
      fill(planes + first_ * size);
    } else {
      fill(reinterpret_cast<V*>(free_));
      deinterleave(free_, kLanes, planes + first_ * size, {size, count_, size});
    }
  }

  // Calls body(plane, place) for each lane that holds a plane.
  template <class Body>
  void for_each_lane(const Places& places, const Body& body) const {
    Place lanes[kLanes];
    store(lanes, places);
    for (int64_t i = 0; i < count_; ++i) body(first_ + i, lanes[i]);
  }

  void clear(T* planes, int64_t size) const {
    std::fill_n(planes + first_ * size, count_ * size, T{0});
  }

 private:
  int64_t first_, count_;
  T* free_;
};

// `body` reads and writes a plane's inputs and outputs at most once each.
template <class T, int kLanes, class Body>
void for_each_bundle_of(const Windows& windows, const Body& body) {
  const int64_t taps = windows.inputs + windows.outputs * windows.most_taps;
  const int64_t room = kLanes == 1 ? 0 : (windows.inputs + windows.outputs) * kLanes;
  const int64_t grain = ceil_div(kTapsPerTask, taps * kLanes);
  parallel_for(ceil_div(windows.planes, kLanes), grain, [&](int64_t begin, int64_t end) {
    const Scratch scratch(room * sizeof(T));
    const auto run = [&] {
      for (int64_t first = begin * kLanes; first < end * kLanes; first += kLanes) {
        const int64_t count = std::min<int64_t>(kLanes, windows.planes - first);
        body(Bundle<T, kLanes>(first, count, scratch.as<T>()));
      }
    };
    if constexpr (kLanes == 1) {
      run();
    } else {
      vectorized(run);
    }
  });
}

template <class T, class Body>
void for_each_bundle(const Windows& windows, const Body& body) {
  // Beyond this, interleaved planes would be no cache's worth, and cost as much as the input.
  constexpr int64_t kLargestPlane = 1 << 20;
  if constexpr (std::is_floating_point_v<T>) {
    if (windows.inputs + windows.outputs <= kLargestPlane) {
      return for_each_bundle_of<T, kLaneCount<T>>(windows, body);
    }
  }
  for_each_bundle_of<T, 1>(windows, body);
}

// `x[place]` is a vector of elements, one for each lane of the result.
template <class Place, class Items, class Taps>
auto place_of_largest(const Items& x, const Taps& taps) {
  using V = std::decay_t<decltype(x[0])>;
  using Places = Vector<Place, std::is_arithmetic_v<V> ? 1 : sizeof(V) / sizeof(Place)>;
  V best{};
  Places found{};
  bool is_first = true;
  taps([&](int64_t place) {
    const V item = x[place];
    const Places here = Places{} + static_cast<Place>(place);
    if (std::exchange(is_first, false)) {
      best = item;
      found = here;
    } else {
      const auto wins = beats(item, best);
      best = wins ? item : best;
      found = wins ? here : found;
    }
  });
  return found;
}

template <class Items, class Taps>
auto largest(const Items& x, const Taps& taps) {
  std::decay_t<decltype(x[0])> best{};
  bool is_first = true;
  taps([&](int64_t place) {
    const auto item = x[place];
    best = std::exchange(is_first, false) ? item : beats(item, best) ? item : best;
  });
  return best;
}

// With a stride of 2, the lanes can instead hold neighbouring windows of one plane.
struct EveryOther {
  static constexpr int kLanes = 8;

  static bool suits(const Windows& windows) {
    return windows.has_runs(kLanes) && windows.inputs <= INT32_MAX;
  }

  Lanes<float> operator[](int64_t place) const {
    Lanes<float> low, high;
    load(low, plane + place);
    load(high, plane + place + kLanes - 1);  // so that nothing is read beyond the last lane
    return __builtin_shufflevector(low, high, 0, 2, 9, 11, 4, 6, 13, 15);
  }

  // That shuffle is cheap because it stays within each half, and leaves the middle pairs swapped.
  template <class V>
  static V in_order(const V& lanes) {
    return __builtin_shufflevector(lanes, lanes, 0, 1, 4, 5, 2, 3, 6, 7);
  }

  const float* plane;
};

// Calls body(plane, scratch), with room for a place for each of a plane's windows.
template <class Body>
void for_each_plane(const Windows& windows, const Body& body) {
  const int64_t grain = ceil_div(kTapsPerTask, windows.outputs * windows.most_taps);
  parallel_for(windows.planes, grain, [&](int64_t begin, int64_t end) {
    const Scratch places(windows.outputs * sizeof(int32_t));
    vectorized([&] {
      for (int64_t plane = begin; plane < end; ++plane) body(plane, places.as<int32_t>());
    });
  });
}

void take_largest_in_runs(const Windows& windows, const float* input, float* result) {
  for_each_plane(windows, [&](int64_t plane, int32_t*) {
    const float* x = input + plane * windows.inputs;
    float* out = result + plane * windows.outputs;
    windows.for_each(
        EveryOther::kLanes,
        [=](int64_t i, const auto& taps, int64_t) {
          store(out + i, EveryOther::in_order(largest(EveryOther{x}, taps)));
        },
        [=](int64_t i, const auto& taps, int64_t) { out[i] = largest(x, taps); });
  });
}

void route_in_runs(const Windows& windows, const float* grad, const float* input, float* result) {
  constexpr Lanes<int32_t> kDistances = {0, 2, 4, 6, 8, 10, 12, 14};
  for_each_plane(windows, [&](int64_t plane, int32_t* places) {
    const float *x = input + plane * windows.inputs, *g = grad + plane * windows.outputs;
    windows.for_each(
        EveryOther::kLanes,
        [=](int64_t i, const auto& taps, int64_t) {
          store(places + i,
                EveryOther::in_order(place_of_largest<int32_t>(EveryOther{x}, taps)) + kDistances);
        },
        [=](int64_t i, const auto& taps, int64_t) {
          places[i] = place_of_largest<int32_t>(x, taps);
        });
    float* dx = result + plane * windows.inputs;
    std::fill_n(dx, windows.inputs, 0.0f);
    for (int64_t i = 0; i < windows.outputs; ++i) dx[places[i]] += g[i];
  });
}

template <class T>
void take_largest(const Windows& windows, const T* input, T* result) {
  if constexpr (std::is_same_v<T, float>) {
    if (EveryOther::suits(windows)) return take_largest_in_runs(windows, input, result);
  }
  for_each_bundle<T>(windows, [&](auto bundle) {
    const auto* x = bundle.read(input, windows.inputs);
    bundle.write(result, windows.outputs, [&](auto* out) {
      windows.for_each([=](int64_t i, const auto& taps, int64_t) { out[i] = largest(x, taps); });
    });
  });
}

void find_largest(const Windows& windows, const Array& input, const Array& result) {
  if (result.numel() == 0) return;
  const Staged values = dense(input);
  const auto find = [&]<class T>(const T* planes) {
    for_each_bundle<T>(windows, [&]<class Bundle>(Bundle bundle) {
      const auto* x = bundle.read(planes, windows.inputs);
      windows.for_each([&](int64_t position, const auto& taps, int64_t) {
        bundle.for_each_lane(place_of_largest<typename Bundle::Place>(x, taps),
                             [&](int64_t plane, int64_t place) {
                               result.as<int64_t>()[plane * windows.outputs + position] = place;
                             });
      });
    });
  };
  if (values->dtype == DType::Float32) return find(values.as<float>());
  values->dtype == DType::Float64 ? find(values.as<double>()) : find(values.as<int64_t>());
}

template <class T>
void route_to_largest(const Windows& windows, const T* g, const T* input, T* dx) {
  if constexpr (std::is_same_v<T, float>) {
    if (EveryOther::suits(windows)) return route_in_runs(windows, g, input, dx);
  }
  const int64_t inputs = windows.inputs, outputs = windows.outputs;
  for_each_bundle<T>(windows, [&]<class Bundle>(Bundle bundle) {
    const auto* x = bundle.read(input, inputs);
    bundle.clear(dx, inputs);
    windows.for_each([=](int64_t position, const auto& taps, int64_t) {
      bundle.for_each_lane(place_of_largest<typename Bundle::Place>(x, taps),
                           [=](int64_t plane, int64_t place) {
                             dx[plane * inputs + place] += g[plane * outputs + position];
                           });
    });
  });
}

// Adds up a large window in stretches, so that rounding errors do not grow with its size.
template <class V, class Taps>
V window_sum(const V* x, const Taps& taps) {
  constexpr int kStretch = 256;
  V total{}, partial{};
  int count = 0;
  taps([&](int64_t place) {
    partial += x[place];
    if (++count % kStretch == 0) total += std::exchange(partial, V{});
  });
  return total + partial;
}

// A `divisor` of 0 stands for each window's own count.
void average(const Windows& windows, const Array& input, int64_t divisor, const Array& result) {
  compute_floats(result, [&]<class T>(T* planes) {
    const Staged values = dense(input);
    for_each_bundle<T>(windows, [&](auto bundle) {
      const auto* x = bundle.read(values.as<T>(), windows.inputs);
      bundle.write(planes, windows.outputs, [&](auto* out) {
        windows.for_each([=](int64_t position, const auto& taps, int64_t count) {
          out[position] = window_sum(x, taps) / static_cast<T>(divisor ? divisor : count);
        });
      });
    });
  });
}

void spread(const Windows& windows, const Array& grad, int64_t divisor, const Array& result) {
  compute_floats(result, [&]<class T>(T* planes) {
    const Staged upstream = dense(grad);
    for_each_bundle<T>(windows, [&](auto bundle) {
      const auto* g = bundle.read(upstream.as<T>(), windows.outputs);
      bundle.write(planes, windows.inputs, [&]<class V>(V* dx) {
        std::fill_n(dx, windows.inputs, V{});
        windows.for_each([=](int64_t position, const auto& taps, int64_t count) {
          const V share = g[position] / static_cast<T>(divisor ? divisor : count);
          taps([&](int64_t place) { dx[place] += share; });
        });
      });
    });
  });
}

}  // namespace

void max_pool(const Array& input, const Dims& kernel_size, const Dims& stride, const Dims& padding,
              const Dims& dilation, bool, const Array& result) {
  compute(result, [&]<class T>(T* out) {
    const Windows windows(input.shape, result.shape, kernel_size, stride, padding, dilation, false);
    if constexpr (std::is_floating_point_v<T>) {
      if (halves_images(input, kernel_size, stride, padding, dilation))
        return halve_by_max(input, out);
    }
    take_largest(windows, dense(input).as<T>(), out);
  });
}

void max_pool_grad(const Array& grad, const Array& input, const Dims& kernel_size,
                   const Dims& stride, const Dims& padding, const Dims& dilation, bool,
                   const Array& result) {
  compute_floats(result, [&]<class T>(T* dx) {
    const Windows windows(input.shape, grad.shape, kernel_size, stride, padding, dilation, false);
    if (halves_images(input, kernel_size, stride, padding, dilation))
      return route_halved(grad, input, dx);
    route_to_largest(windows, dense(grad).as<T>(), dense(input).as<T>(), dx);
  });
}

void max_pool_indices(const Array& input, const Dims& kernel_size, const Dims& stride,
                      const Dims& padding, const Dims& dilation, bool, const Array& result) {
  find_largest({input.shape, result.shape, kernel_size, stride, padding, dilation, false}, input,
               result);
}

void adaptive_max_pool_indices(const Array& input, const Dims& output_size, const Array& result) {
  find_largest({input.shape, result.shape, output_size.size()}, input, result);
}

void avg_pool(const Array& input, const Dims& kernel_size, const Dims& stride, const Dims& padding,
              const Dims& dilation, bool, bool count_include_pad, int64_t divisor,
              const Array& result) {
  average({input.shape, result.shape, kernel_size, stride, padding, dilation, count_include_pad},
          input, divisor, result);
}

void avg_pool_grad(const Array& grad_output, const Dims&, const Dims& kernel_size,
                   const Dims& stride, const Dims& padding, const Dims& dilation, bool,
                   bool count_include_pad, int64_t divisor, const Array& result) {
  const Windows windows(result.shape, grad_output.shape, kernel_size, stride, padding, dilation,
                        count_include_pad);
  spread(windows, grad_output, divisor, result);
}

void adaptive_avg_pool(const Array& input, const Dims& output_size, const Array& result) {
  average({input.shape, result.shape, output_size.size()}, input, 0, result);
}

void adaptive_avg_pool_grad(const Array& grad_output, const Dims& input_size, const Array& result) {
  spread({result.shape, grad_output.shape, input_size.size()}, grad_output, 0, result);
}

}  // namespace proa::kernels
