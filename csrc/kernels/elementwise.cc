#include "kernels/elementwise.h"

#include <span>

#include "core/error.h"
#include "core/half.h"
#include "core/pool.h"
#include "kernels/elementwise_loops.h"
#include "kernels/strided.h"

namespace proa::kernels {
namespace {

// A few buffers of this size fit in L1 together.
constexpr int64_t kBufferBytes = 8192;
constexpr int64_t kSquareSide = 32;
static_assert(kSquareSide * kSquareSide * sizeof(double) <= kBufferBytes);

// Up to here, setting up a walk would cost as much as the arithmetic.
constexpr int64_t kSmallCount = 256;

// From this length on, a call for each row is cheaper than gathering the rows.
constexpr int64_t kLongRow = 128;

// A task is worth a few microseconds. Its work is counted in additions.
constexpr int64_t kTaskCost = 1 << 17;
constexpr int64_t kMemoryCost = 4;

struct Call {
  Loop loop;
  int cost;
  unsigned masks;
  DType computed;
  DType result;
  std::span<const Array* const> inputs;
  const Array& out;

  DType input_dtype(size_t i) const { return (masks >> i) & 1 ? DType::Bool : computed; }
};

void check_status(unsigned status) {
  if (status & kZeroDivision) fail(ErrorKind::ZeroDivisionError, "integer division by zero");
}

// The number of elements of a contiguous array, and -1 for any other.
int64_t dense_count(const Array& array) {
  int64_t count = 1;
  for (int64_t d = array.ndim() - 1; d >= 0; --d) {
    if (array.strides[d] != count && array.shape[d] != 1) return -1;
    count *= array.shape[d];
  }
  return count;
}

// Fills a buffer with one number, in whole groups so that no tail is needed.
template <class T>
void repeat(const Array& number, void* buffer, int64_t count) {
  constexpr int kGroup = 16;
  static_assert(kSmallCount % kGroup == 0);
  const T value =
      visit_dtype(number.dtype, [&]<class From>() { return convert<T>(*number.as<From>()); });
  for (int64_t i = 0; i < count; i += kGroup)
    std::fill_n(static_cast<T*>(buffer) + i, kGroup, value);
}

// Takes small contiguous operands and single numbers, and returns false for anything else.
bool run_small(const Call& call) {
  const int64_t count = dense_count(call.out);
  if (count <= 0 || count > kSmallCount || call.out.dtype != call.result) return false;
  alignas(64) std::byte buffers[kMaxInputs][kSmallCount * sizeof(double)];
  const void* pointers[kMaxInputs];
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Array& input = *call.inputs[i];
    const int64_t given = dense_count(input);
    const DType dtype = call.input_dtype(i);
    pointers[i] = buffers[i];
    if (given == count && input.dtype == dtype) {
      pointers[i] = input.data;
    } else if (given == 1 && dtype == DType::Float32) {
      repeat<float>(input, buffers[i], count);
    } else if (given == 1 && dtype == DType::Float64) {
      repeat<double>(input, buffers[i], count);
    } else if (given == 1 || given == count) {
      tile_copy(input.dtype, dtype)(input.data, {given != 1, 0}, buffers[i], {1, 0}, {count, 1});
    } else {
      return false;
    }
  }
  check_status(call.loop(pointers, call.out.data, count));
  return true;
}

// Shows the tiles of one operand to a loop as contiguous elements of the loop's dtype.
class Stage {
 public:
  void bind(const Array& array, DType dtype, Steps steps, Tile tile) {
    array_ = &array;
    dtype_ = dtype;
    steps_ = steps;
    direct_ =
        array.dtype == dtype && steps.column == 1 && (tile.rows == 1 || steps.row == tile.columns);
    held_offset_ = -1;
  }

  // A broadcast operand shows the same tile again and again, and is gathered only once.
  const void* read(int64_t offset, Tile size) {
    if (direct_) return at(offset);
    const bool held =
        offset == held_offset_ && size.rows <= held_.rows &&
        (size.rows == 1 ? size.columns <= held_.columns : size.columns == held_.columns);
    if (!held) {
      tile_copy(array_->dtype, dtype_)(at(offset), steps_, buffer_, {1, size.columns}, size);
      held_offset_ = offset;
      held_ = size;
    }
    return buffer_;
  }

  void* begin_write(int64_t offset) { return direct_ ? at(offset) : buffer_; }

  void end_write(int64_t offset, Tile size) {
    if (direct_) return;
    tile_copy(dtype_, array_->dtype)(buffer_, {1, size.columns}, at(offset), steps_, size);
  }

 private:
  std::byte* at(int64_t offset) const {
    return array_->as<std::byte>() + offset * itemsize(array_->dtype);
  }

  alignas(64) std::byte buffer_[kBufferBytes];
  const Array* array_;
  DType dtype_;
  Steps steps_;
  bool direct_;
  int64_t held_offset_;
  Tile held_;
};

template <int N>
Tile choose_tile(StridedWalk<N>& walk, int operands, int64_t elements) {
  walk.lengthen_rows();
  for (int i = 1; i < operands; ++i) {
    if (walk.transposes(i)) return square_tile(walk.plane(), kSquareSide);
  }
  Tile tile = row_major_tile(walk.plane(), elements);
  for (int i = 0; i < operands && tile.columns >= kLongRow; ++i) {
    const Steps steps = walk.steps(i);
    if (steps.column == 1 && steps.row != 0 && steps.row != tile.columns) tile.rows = 1;
  }
  return tile;
}

// Operand 0 of the walk is the output.
template <int N>
[[gnu::noinline]] void run_tiled(const Call& call) {
  const int inputs = static_cast<int>(call.inputs.size());
  std::array<const Array*, N> operands{&call.out};
  std::copy(call.inputs.begin(), call.inputs.end(), operands.begin() + 1);
  StridedWalk<N> walk(operands);
  const Tile tile = choose_tile(walk, inputs + 1, kBufferBytes / itemsize(call.computed));
  const int64_t tile_cost = tile.columns * tile.rows * (call.cost + kMemoryCost);
  const int64_t grain = tile_cost < kTaskCost ? kTaskCost / tile_cost : 1;

  parallel_for(walk.tile_count(tile), grain, [&](int64_t first, int64_t last) {
    Stage stages[N];
    stages[0].bind(call.out, call.result, walk.steps(0), tile);
    for (int i = 0; i < inputs; ++i) {
      stages[i + 1].bind(*call.inputs[i], call.input_dtype(i), walk.steps(i + 1), tile);
    }
    walk.for_each_tile(tile, first, last, [&](const auto& offsets, Tile size) {
      const void* pointers[N - 1];
      for (int i = 0; i < inputs; ++i) pointers[i] = stages[i + 1].read(offsets[i + 1], size);
      check_status(
          call.loop(pointers, stages[0].begin_write(offsets[0]), size.columns * size.rows));
      stages[0].end_write(offsets[0], size);
    });
  });
}

}  // namespace

void run_elementwise(const ElementwiseLoops& loops, DType promoted,
                     std::initializer_list<const Array*> inputs, const Array& out) {
  static const int isa = static_cast<int>(active_isa());
  const DType computed = compute_dtype(promoted);
  const LoopVariants& variants = loops.by_dtype[static_cast<int>(computed)];
  if (!variants.by_isa[isa]) fail(ErrorKind::DTypeError, "there is no kernel for ", promoted);
  const DType result = loops.predicate ? DType::Bool : computed;
  const Call call{variants.by_isa[isa], variants.cost, loops.masks, computed, result, inputs, out};
  if (run_small(call) || out.numel() == 0) return;
  if (inputs.size() <= 2) return run_tiled<3>(call);
  run_tiled<kMaxInputs + 1>(call);
}

}  // namespace proa::kernels
