// The arithmetic of grid_sample_field. `Lanes` is one point on a GPU and one SIMD vector of points
// on a CPU, so nothing here branches on a value. Mirrors sampling_twin.py.
#pragma once

#include "common.h"

namespace lens {

// In the order of SAMPLING_MODES and PADDING_MODES in arguments.py.
enum Mode { kBilinear, kNearest, kBicubic };
enum Padding { kZeros, kBorder, kReflection };

struct Sampling {
  i64 batch, channels, height, width, points;
  i64 mode, padding, align_corners;
};

template <class Lanes, int kMode>
class SamplePoint {
  using Real = typename Lanes::Real;
  using Value = typename Lanes::Value;
  using Index = typename Lanes::Index;
  static constexpr int kTaps = kMode == kNearest ? 1 : kMode == kBilinear ? 2 : 4;

 public:
  LENS_SHARED SamplePoint(const Sampling& problem, Value x, Value y)
      : nan_if_lost_((x - x) + (y - y)),
        x_(problem, nan_if_lost_ == 0 ? x : Value(), problem.width, 1),
        y_(problem, nan_if_lost_ == 0 ? y : Value(), problem.height, problem.width) {}

  // The value in one channel's `plane`, and its derivatives by the grid's x and y.
  LENS_SHARED void read(const Real* plane, Value& value, Value& by_x, Value& by_y) const {
    value = by_x = by_y = nan_if_lost_;
    LENS_UNROLL
    for (int j = 0; j < kTaps; ++j) {
      Value row = Value(), row_slope = Value();
      LENS_UNROLL
      for (int i = 0; i < kTaps; ++i) {
        const Value stored = Lanes::gather(plane, y_.offset[j] + x_.offset[i]);
        const Value pixel = y_.outside[j] + x_.outside[i] == 0 ? stored : Value();
        row += pixel * x_.weight[i];
        row_slope += pixel * x_.slope[i];
      }
      value += row * y_.weight[j];
      if constexpr (kMode != kNearest) {
        by_x += row_slope * y_.weight[j];
        by_y += row * y_.slope[j];
      }
    }
  }

 private:
  static LENS_SHARED Value all(Real x) { return x - Value(); }

  static LENS_SHARED Value clamp(Value x, Real low, Real high) {
    return lesser(greater(x, all(low)), all(high));
  }

  static LENS_SHARED Value round_half_even(Value x) {
    const Value below = Lanes::floor(x), fraction = x - below;
    const Value tie = Lanes::floor((below + 1) * Real(0.5)) * 2;
    return fraction == Real(0.5) ? tie : fraction > Real(0.5) ? below + 1 : below;
  }

  // Moves `position` into the image. `direction` becomes the derivative of that: 1, -1 or 0.
  static LENS_SHARED Value pad(const Sampling& problem, Value position, Real size,
                               Value& direction) {
    direction = all(1);
    if (problem.padding == kZeros) return position;
    const Real low = problem.align_corners ? 0 : -0.5;
    const Real span = problem.align_corners ? size - 1 : size;
    if (problem.padding == kReflection && span > 0) {
      direction = position < low ? -direction : direction;
      const Value distance = (position - low) * direction;
      const Value extra = distance - Lanes::floor(distance / (2 * span)) * (2 * span);
      position = (extra > span ? 2 * span - extra : extra) + low;
      direction = extra > span ? -direction : direction;
    }
    direction = lesser(position, size - 1 - position) > 0 ? direction : Value();
    return clamp(position, 0, size - 1);
  }

  struct AxisTaps {
    Index offset[kTaps];   // Always within the image.
    Value outside[kTaps];  // Distance from the image.
    Value weight[kTaps], slope[kTaps];

    LENS_SHARED AxisTaps(const Sampling& problem, Value point, i64 pixels, i64 stride) {
      const Real size = Real(pixels), farthest = 1 << 30;
      const Real scale = (problem.align_corners ? size - 1 : size) / 2;
      const Real shift = problem.align_corners ? 0 : 0.5;
      Value position = clamp((point + 1) * scale - shift, -farthest, farthest);
      Value pixel[kTaps], direction;
      if constexpr (kMode == kBicubic) {
        const Value left = Lanes::floor(position);
        LENS_UNROLL
        for (int i = 0; i < kTaps; ++i) pixel[i] = pad(problem, left + Real(i - 1), size, direction);
        weigh_cubic(position - left, scale);
      } else if constexpr (kMode == kBilinear) {
        position = pad(problem, position, size, direction);
        pixel[0] = Lanes::floor(position);
        pixel[1] = pixel[0] + 1;
        weight[1] = position - pixel[0];
        weight[0] = 1 - weight[1];
        slope[1] = direction * scale;
        slope[0] = -slope[1];
      } else {
        pixel[0] = round_half_even(pad(problem, position, size, direction));
        weight[0] = all(1);
        slope[0] = Value();
      }
      LENS_UNROLL
      for (int i = 0; i < kTaps; ++i) {
        const Value inside = clamp(pixel[i], 0, size - 1);
        offset[i] = Lanes::index(inside) * int(stride);
        outside[i] = greater(pixel[i] - inside, inside - pixel[i]);
      }
    }

    // The Keys cubic at the distances 1 + t, t, 1 - t and 2 - t.
    LENS_SHARED void weigh_cubic(Value t, Real scale) {
      const Real a = -0.75;
      const Value s = 1 - t;
      weight[0] = a * t * s * s;
      weight[1] = ((a + 2) * t - (a + 3)) * t * t + 1;
      weight[2] = ((a + 2) * s - (a + 3)) * s * s + 1;
      weight[3] = a * s * t * t;
      slope[0] = a * s * (1 - 3 * t) * scale;
      slope[1] = (3 * (a + 2) * t - 2 * (a + 3)) * t * scale;
      slope[2] = (2 * (a + 3) - 3 * (a + 2) * s) * s * scale;
      slope[3] = a * t * (3 * s - 1) * scale;
    }
  };

  Value nan_if_lost_;  // NaN for a point that is not finite, else 0.
  AxisTaps x_, y_;
};

}  // namespace lens
