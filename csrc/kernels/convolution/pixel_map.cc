#include "kernels/convolution/pixel_map.h"

namespace proa::kernels::convolution {

void PixelMap::cover_source(const Plan& plan, const Block& block) {
  for (int a = 0; a < kAxes; ++a) {
    const Axis& axis = plan.geometry.axes[a];
    const Plan::CanvasAxis& canvas = plan.canvas[a];
    const auto add = [&](int64_t offset, int64_t stride, int64_t count, int64_t place) {
      const int64_t first = block[a].begin * axis.stride + offset;
      for (int64_t i = 0; i < count; ++i) {
        stops_[a].push_back({first + i * stride, place + i * canvas.step});
      }
    };
    stops_[a].clear();
    if (!canvas.stretch_per_tap) {
      add(axis.lowest_offset(), 1, (block[a].size() - 1) * axis.stride + axis.reach(), 0);
      continue;
    }
    for (size_t tap = 0; tap < axis.taps.size(); ++tap) {
      add(axis.taps[tap].offset, axis.stride, block[a].size(), canvas.taps[tap]);
    }
  }
  combine_stops(plan.canvas.back().stretch_per_tap ? plan.geometry.axes.back().stride : 1);
}

void PixelMap::cover_target(const Plan& plan, const Block& block, int64_t row_size) {
  int64_t position_step = row_size, phase_step = plan.block_positions * row_size;
  for (int a = kAxes - 1; a >= 0; --a) {
    const int64_t phases = plan.geometry.axes[a].phases;
    stops_[a].clear();
    for (int64_t i = 0; i < block[a].size(); ++i) {
      for (int64_t phase = 0; phase < phases; ++phase) {
        stops_[a].push_back(
            {(block[a].begin + i) * phases + phase, i * position_step + phase * phase_step});
      }
    }
    position_step *= block[a].size();
    phase_step *= phases;
  }
  combine_stops(1);
}

void PixelMap::append(std::vector<Run>& runs, const Run& run) {
  if (!runs.empty() && runs.back().offset + runs.back().count * run.step == run.offset) {
    runs.back().count += run.count;
  } else {
    runs.push_back(run);
  }
}

void PixelMap::combine_stops(int64_t column_step) {
  const auto is_inside = [this](int a, const Stop& stop) {
    return stop.coordinate >= 0 && stop.coordinate < images_.sizes[a];
  };
  const auto shifted = [](Offsets& all, const Offsets& row, int64_t shift) {
    const auto added = all.insert(all.end(), row.begin(), row.end());
    for (auto place = added; place != all.end(); ++place) *place += shift;
  };
  // Every row inside the images has the same pattern.
  const PerAxis<int64_t>& steps = images_.steps;
  std::vector<Run> pattern;
  Offsets inside, outside;
  inside.reserve(stops_[3].size());
  for (const Stop& x : stops_[3]) {
    if (is_inside(3, x)) {
      append(pattern, {x.coordinate * steps[3], column_step * steps[3], std::ssize(inside), 1});
    }
    (is_inside(3, x) ? inside : outside).push_back(x.place);
  }

  runs_.clear();
  places_.clear();
  blanks_.clear();
  for (const Stop& n : stops_[0]) {
    for (const Stop& z : stops_[1]) {
      for (const Stop& y : stops_[2]) {
        const int64_t place = n.place + z.place + y.place;
        shifted(blanks_, outside, place);
        if (!is_inside(1, z) || !is_inside(2, y)) {
          shifted(blanks_, inside, place);
          continue;
        }
        for (Run run : pattern) {
          run.offset += n.coordinate * steps[0] + z.coordinate * steps[1] + y.coordinate * steps[2];
          run.first += places_.size();
          append(runs_, run);
        }
        shifted(places_, inside, place);
      }
    }
  }
}

void locate_positions(const Plan& plan, const Block& block, Offsets& positions) {
  positions.assign(1, 0);
  for (int a = kAxes - 1; a >= 0; --a) {
    const int64_t known = positions.size(), step = plan.canvas[a].position_step;
    positions.resize(known * block[a].size());
    for (int64_t i = 1; i < block[a].size(); ++i) {
      for (int64_t j = 0; j < known; ++j) positions[i * known + j] = positions[j] + i * step;
    }
  }
}

}  // namespace proa::kernels::convolution
