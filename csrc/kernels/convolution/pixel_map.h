// Which pixel of a batch of images goes to which place in scratch memory, for one block.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/convolution/plan.h"
#include "kernels/panels/interleave.h"

namespace proa::kernels::convolution {

class PixelMap {
 public:
  explicit PixelMap(const Images& images) : images_(images) {}

  // Maps the source to the plan's canvas.
  void cover_source(const Plan& plan, const Block& block);

  // Maps the target to an array of (phases, the plan's block_positions, `row_size`).
  void cover_target(const Plan& plan, const Block& block, int64_t row_size);

  // Places that lie outside the images become zeros.
  template <class T>
  void read(const T* images, Interval channels, T* scratch) const {
    for (const int64_t blank : blanks_) std::fill_n(scratch + blank, channels.size(), T{0});
    for (const Run& run : runs_) {
      interleave<T>({images + start(run, channels), images_.channel_step, run.step},
                    channels.size(), scratch, places(run));
    }
  }

  template <class T>
  void write(const T* scratch, Interval channels, T* images, const Epilogue<T>& epilogue) const {
    for (const Run& run : runs_) {
      const int64_t offset = start(run, channels);
      deinterleave<T>(scratch, places(run), {images + offset, images_.channel_step, run.step},
                      channels.size(), epilogue.from(channels.begin, offset));
    }
  }

 private:
  // A coordinate along one axis, and what it adds to the place.
  struct Stop {
    int64_t coordinate, place;
  };

  // Evenly spaced pixels, whose places start at `first`.
  struct Run {
    int64_t offset, step, first, count;
  };

  void combine_stops(int64_t column_step);
  static void append(std::vector<Run>& runs, const Run& run);

  int64_t start(const Run& run, Interval channels) const {
    return run.offset + channels.begin * images_.channel_step;
  }
  std::span<const int64_t> places(const Run& run) const {
    return std::span(places_).subspan(run.first, run.count);
  }

  const Images& images_;
  PerAxis<std::vector<Stop>> stops_;
  std::vector<Run> runs_;
  Offsets places_, blanks_;
};

// Where each position of the block lies on the plan's canvas.
void locate_positions(const Plan& plan, const Block& block, Offsets& positions);

}  // namespace proa::kernels::convolution
