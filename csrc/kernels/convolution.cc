// A convolution and its two adjoints, as matrix products with the patches of a few pixels at a
// time. Names are as seen from conv2d: patches are cut from the `image`, and each gives one pixel
// of the `response`.
#include <algorithm>
#include <string>

#include "core/allocator.h"
#include "core/isa.h"
#include "core/pool.h"
#include "kernels/copy.h"
#include "kernels/fold.h"
#include "kernels/gemm.h"
#include "kernels/simd.h"
#include "kernels/staging.h"

namespace proa::kernels {
namespace {

// A task's patches should stay in its cache, but gemm needs some pixels to work on.
constexpr int64_t kPatchBytes = 192 * 1024;
constexpr int64_t kFewestPixels = 96;

// Sizes and steps of a batch of images, whatever its layout. Channels are those of one group.
struct Images {
  Images(const Array& array, const std::string& layout, int64_t groups) {
    const bool planar = layout == "NCHW";
    const int64_t channel = planar ? 1 : 3, row = planar ? 2 : 1;
    channels = array.shape[channel] / groups;
    height = array.shape[row];
    width = array.shape[row + 1];
    // Callers pass dense arrays, but the stride of an axis of size 1 can be anything.
    column_step = planar ? 1 : array.shape[channel];
    row_step = width * column_step;
    channel_step = planar ? height * width : 1;
    batch_step = array.shape[channel] * height * width;
  }

  int64_t pixels() const { return height * width; }

  // One group of one image, as (channels, pixels).
  template <class T>
  Matrix<T> matrix(T* data, int64_t number, int64_t group) const {
    return {data + number * batch_step + group * channels * channel_step, channel_step,
            column_step};
  }

  int64_t channels, height, width;
  int64_t batch_step, channel_step, row_step, column_step;
};

// A half-open range of response rows, columns or pixels.
struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// How response coordinates map to image coordinates along one axis.
struct Window {
  int64_t taps, stride, padding, dilation;

  int64_t source(int64_t position, int64_t tap) const {
    return position * stride + tap * dilation - padding;
  }

  // The positions at which `tap` falls inside an image of that size; may be inverted if none.
  Range inside(int64_t tap, int64_t size) const {
    const int64_t start = source(0, tap);
    return {start < 0 ? ceil_div(-start, stride) : 0, ceil_div(size - start, stride)};
  }
};

struct Geometry {
  Geometry(const Array& image, const Array& response, const Dims& weight, const Dims& stride,
           const Dims& padding, const Dims& dilation, int64_t groups, const std::string& layout)
      : image(image, layout, groups),
        response(response, layout, groups),
        down{weight[2], stride[0], padding[0], dilation[0]},
        across{weight[3], stride[1], padding[1], dilation[1]},
        batch(image.shape[0]),
        groups(groups) {}

  int64_t taps() const { return down.taps * across.taps; }
  int64_t patch_size() const { return image.channels * taps(); }
  int64_t weights_per_group() const { return response.channels * patch_size(); }

  // Whether the image is its own matrix of patches.
  bool is_pointwise() const {
    return taps() == 1 && down.stride == 1 && across.stride == 1 && down.padding == 0 &&
           across.padding == 0 && image.height == response.height && image.width == response.width;
  }

  bool reaches_outside() const {
    return down.padding > 0 || across.padding > 0 ||
           down.source(response.height - 1, down.taps - 1) >= image.height ||
           across.source(response.width - 1, across.taps - 1) >= image.width;
  }

  // How many pixels are taken at a time: whole rows where they fit.
  int64_t tile_pixels(int64_t element_bytes) const {
    const int64_t bytes = std::max<int64_t>(patch_size(), 1) * element_bytes;
    const int64_t most = std::max(kPatchBytes / bytes, kFewestPixels);
    if (most < response.width) return most;
    const int64_t tiles = ceil_div(response.height, most / response.width);
    return ceil_div(response.height, tiles) * response.width;
  }

  int task_count(int64_t parts) const {
    const double pixels = 1.0 * batch * groups * response.pixels();
    return gemm_task_count(pixels * (response.channels + 8) * (patch_size() + 4), parts);
  }

  // Calls body(place in patches, place in image, count) for every run of `pixels` and every tap
  // that falls inside the image. Places are those of channel 0; patches are (patch, pixels).
  template <class Body>
  void for_each_run(Range pixels, const Body& body) const {
    const int64_t width = response.width;
    const Range rows{pixels.begin / width, ceil_div(pixels.end, width)};
    for (int64_t i = 0; i < down.taps; ++i) {
      const Range ys = down.inside(i, image.height);
      for (int64_t j = 0; j < across.taps; ++j) {
        const Range xs = across.inside(j, image.width);
        const int64_t tap_start = (i * across.taps + j) * pixels.size() - pixels.begin;
        for (int64_t y = std::max(rows.begin, ys.begin); y < std::min(rows.end, ys.end); ++y) {
          const int64_t x = std::max(xs.begin, pixels.begin - y * width);
          const int64_t count = std::min({xs.end, width, pixels.end - y * width}) - x;
          if (count <= 0) continue;
          body(tap_start + y * width + x,
               down.source(y, i) * image.row_step + across.source(x, j) * image.column_step, count);
        }
      }
    }
  }

  Images image, response;
  Window down, across;
  int64_t batch, groups;
};

// One task's room for the patches of a tile of pixels.
template <class T>
class Patches {
 public:
  Patches(const Geometry& geometry, int64_t pixels)
      : geometry_(geometry), memory_(geometry.patch_size() * pixels * sizeof(T)) {}

  Matrix<T> matrix(Range pixels) const { return {memory_.as<T>(), pixels.size(), 1}; }

  Matrix<const T> cut_from(Matrix<const T> image, Range pixels) const {
    const Geometry& g = geometry_;
    if (g.is_pointwise()) return image.from(0, pixels.begin);
    T* patches = memory_.as<T>();
    if (g.reaches_outside()) std::fill_n(patches, g.patch_size() * pixels.size(), T{0});
    transfer<false>(image.data, patches, g.image.channels, pixels);
    return matrix(pixels);
  }

  void add_to(T* image, int64_t channels, Range pixels) const {
    transfer<true>(memory_.as<T>(), image, channels, pixels);
  }

 private:
  template <bool kAdd, int kLanes>
  static void move(const T* from, T* to) {
    Vector<T, kLanes> moved, present;
    load(moved, from);
    if constexpr (kAdd) {
      load(present, to);
      moved += present;
    }
    store(to, moved);
  }

  // Runs are too short for a loop that the compiler vectorises.
  template <bool kAdd>
  static void move_run(const T* from, int64_t from_step, T* to, int64_t to_step, int64_t count) {
    constexpr int kLanes = 32 / sizeof(T);
    int64_t x = 0;
    if (from_step == 1 && to_step == 1) {
      for (; x + kLanes <= count; x += kLanes) move<kAdd, kLanes>(from + x, to + x);
      if (x + kLanes / 2 <= count) {
        move<kAdd, kLanes / 2>(from + x, to + x);
        x += kLanes / 2;
      }
    }
    for (; x < count; ++x) move<kAdd, 1>(from + x * from_step, to + x * to_step);
  }

  // Copies from the image to the patches, or with kAdd adds in the other direction.
  template <bool kAdd>
  void transfer(const T* from, T* to, int64_t channels, Range pixels) const {
    vectorized([&] {
      const Geometry g = geometry_;
      const int64_t patch_step = g.taps() * pixels.size();
      const int64_t step = g.across.stride * g.image.column_step;
      g.for_each_run(pixels, [=](int64_t patch, int64_t pixel, int64_t count) {
        for (int64_t c = 0; c < channels; ++c, patch += patch_step, pixel += g.image.channel_step) {
          kAdd ? move_run<true>(from + patch, 1, to + pixel, step, count)
               : move_run<false>(from + pixel, step, to + patch, 1, count);
        }
      });
    });
  }

  const Geometry& geometry_;
  Scratch memory_;
};

// The tiles that the pixels of one response are taken in.
struct Tiles {
  Tiles(const Geometry& g, int64_t element_bytes)
      : pixels(g.response.pixels()),
        size(g.tile_pixels(element_bytes)),
        per_image(ceil_div(pixels, size)) {}

  Range operator[](int64_t number) const {
    return {number * size, std::min((number + 1) * size, pixels)};
  }

  int64_t pixels, size, per_image;
};

Range share_of(int64_t items, int task, int tasks) {
  return {items * task / tasks, items * (task + 1) / tasks};
}

template <class T>
void convolve(const Geometry& g, const T* image, const T* weight, const T* bias, T* response) {
  const Tiles tiles(g, sizeof(T));
  const int64_t outputs = g.response.channels, patch = g.patch_size();
  const int64_t items = g.batch * g.groups * tiles.per_image;
  const int tasks = g.task_count(items);
  run_tasks(tasks, [&](int task) {
    const Patches<T> patches(g, tiles.size);
    const Range share = share_of(items, task, tasks);
    for (int64_t item = share.begin; item < share.end; ++item) {
      const int64_t plane = item / tiles.per_image, n = plane / g.groups, group = plane % g.groups;
      const Range pixels = tiles[item % tiles.per_image];
      const Gemm<T> product{.m = outputs,
                            .n = pixels.size(),
                            .k = patch,
                            .a = {weight + group * g.weights_per_group(), patch, 1},
                            .b = patches.cut_from(g.image.matrix(image, n, group), pixels),
                            .c = g.response.matrix(response, n, group).from(0, pixels.begin),
                            .addend = Matrix<const T>{bias, 1, 0}.from(group * outputs, 0)};
      tasks == 1 ? parallel_gemm(product) : gemm(product);
    }
  });
}

// Patches overlap, so tasks own channels of the image rather than pixels.
template <class T>
void spread(const Geometry& g, const T* response, const T* weight, const T* bias, T* image) {
  const Tiles tiles(g, sizeof(T));
  const int64_t channels = g.image.channels, items = g.batch * g.groups * channels;
  const int tasks = g.task_count(items);
  run_tasks(tasks, [&](int task) {
    const Patches<T> patches(g, tiles.size);
    const Range share = share_of(items, task, tasks);
    for (int64_t item = share.begin; item < share.end;) {
      const int64_t plane = item / channels, n = plane / g.groups, group = plane % g.groups;
      const int64_t first = item % channels, count = std::min(channels - first, share.end - item);
      const Matrix<T> target = g.image.matrix(image, n, group).from(first, 0);
      // A product without terms is its addend.
      gemm<T>({count,
               g.image.pixels(),
               0,
               {},
               {},
               target,
               Matrix<const T>{bias, 1, 0}.from(group * channels + first, 0)});
      for (int64_t tile = 0; tile < tiles.per_image; ++tile) {
        const Range pixels = tiles[tile];
        gemm<T>(
            {.m = count * g.taps(),
             .n = pixels.size(),
             .k = g.response.channels,
             .a = {weight + group * g.weights_per_group() + first * g.taps(), 1, g.patch_size()},
             .b = g.response.matrix(response, n, group).from(0, pixels.begin),
             .c = patches.matrix(pixels)});
        patches.add_to(target.data, count, pixels);
      }
      item += count;
    }
  });
}

// Each task sums its tiles into a gradient of its own, and those are added in a fixed order. They
// are (groups, patch, outputs), which spares gemm from transposing the patches.
template <class T>
void correlate(const Geometry& g, const T* image, const T* response, DType dtype, T* weight) {
  const Tiles tiles(g, sizeof(T));
  const int64_t outputs = g.response.channels, patch = g.patch_size();
  const int64_t size = g.groups * g.weights_per_group(), items = g.batch * tiles.per_image;
  const int tasks = std::max(g.task_count(items), 1);
  const Scratch partial(tasks * size * sizeof(T)), total(size * sizeof(T));
  run_tasks(tasks, [&](int task) {
    T* sums = partial.as<T>() + task * size;
    std::fill_n(sums, size, T{0});
    const Patches<T> patches(g, tiles.size);
    const Range share = share_of(items, task, tasks);
    for (int64_t item = share.begin; item < share.end; ++item) {
      const int64_t n = item / tiles.per_image;
      const Range pixels = tiles[item % tiles.per_image];
      for (int64_t group = 0; group < g.groups; ++group) {
        const Matrix<T> sum{sums + group * g.weights_per_group(), outputs, 1};
        gemm<T>({.m = patch,
                 .n = outputs,
                 .k = pixels.size(),
                 .a = patches.cut_from(g.image.matrix(image, n, group), pixels),
                 .b = g.response.matrix(response, n, group).from(0, pixels.begin).transposed(),
                 .c = sum,
                 .addend = sum});
      }
    }
  });
  fold<T>(Combine::Add, partial.as<T>(), {1, tasks, size}, total.as<T>());
  const Dims shape{g.groups, outputs, patch};
  copy({total.as<T>(), shape, {outputs * patch, 1, outputs}, dtype},
       {weight, shape, contiguous_strides(shape), dtype});
}

}  // namespace

void conv2d(const Array& input, const Array& weight, const Array* bias, const Dims& stride,
            const Dims& padding, const Dims& dilation, int64_t groups, const std::string& layout,
            const Array& result) {
  const Geometry geometry(input, result, weight.shape, stride, padding, dilation, groups, layout);
  compute_floats(result, [&]<class T>(T* out) {
    convolve(geometry, dense(input).as<T>(), dense(weight).as<T>(), dense(bias).as<T>(), out);
  });
}

void conv_transpose2d(const Array& input, const Array& weight, const Array* bias,
                      const Dims& stride, const Dims& padding, const Dims& dilation, int64_t groups,
                      const std::string& layout, const Array& result) {
  const Geometry geometry(result, input, weight.shape, stride, padding, dilation, groups, layout);
  compute_floats(result, [&]<class T>(T* out) {
    spread(geometry, dense(input).as<T>(), dense(weight).as<T>(), dense(bias).as<T>(), out);
  });
}

void conv2d_weight_grad(const Array& input, const Array& grad_output, const Dims&,
                        const Dims& stride, const Dims& padding, const Dims& dilation,
                        int64_t groups, const std::string& layout, const Array& result) {
  const Geometry geometry(input, grad_output, result.shape, stride, padding, dilation, groups,
                          layout);
  compute_floats(result, [&]<class T>(T* out) {
    correlate(geometry, dense(input).as<T>(), dense(grad_output).as<T>(),
              working_dtype(result.dtype), out);
  });
}

}  // namespace proa::kernels
