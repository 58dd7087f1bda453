// The arithmetic of summarize.
#pragma once

#include "common.h"

namespace lens {

struct Half {
  unsigned short bits;
};

struct BFloat16 {
  unsigned short bits;
};

// Name, code and type of each element. The codes are those of ELEMENTS in abi.py.
#define LENS_ELEMENTS(X)         \
  X(float32, 0, float)           \
  X(float64, 1, double)          \
  X(float16, 2, lens::Half)      \
  X(bfloat16, 3, lens::BFloat16) \
  X(uint8, 4, unsigned char)     \
  X(int8, 5, signed char)        \
  X(int16, 6, short)             \
  X(int32, 7, int)               \
  X(int64, 8, long long)

LENS_SHARED float widen(float x) { return x; }
LENS_SHARED double widen(double x) { return x; }
LENS_SHARED float widen(unsigned char x) { return x; }
LENS_SHARED float widen(signed char x) { return x; }
LENS_SHARED float widen(short x) { return x; }
LENS_SHARED double widen(int x) { return x; }
LENS_SHARED double widen(long long x) { return double(x); }
LENS_SHARED float widen(BFloat16 x) { return from_bits<float>(unsigned(x.bits) << 16); }

// Without branches, so that a loop of it vectorises.
LENS_SHARED float widen(Half x) {
  const int magnitude = x.bits & 0x7fff;
  const int normal = (magnitude << 13) + (112 << 23);
  const int special = -int(magnitude >= 0x7c00) & 0x7f800000;
  const int tiny = -int(magnitude < 0x0400);
  const int subnormal = from_bits<int>(float(magnitude) * 0x1p-24f);
  const int bits = (tiny & subnormal) | (~tiny & (normal | special));
  return from_bits<float>(unsigned(bits) | (unsigned(x.bits & 0x8000) << 16));
}

constexpr int kMaxAxes = 8;

// The distinct elements of a tensor, innermost axis first. Each stands for `repeat` elements.
struct Layout {
  i64 count, repeat, axes;
  i64 size[kMaxAxes], stride[kMaxAxes];

  LENS_SHARED i64 offset(i64 index) const {
    i64 total = 0;
    int axis = 0;
    for (; axis < axes - 1; ++axis) {
      total += index % size[axis] * stride[axis];
      index /= size[axis];
    }
    return total + index * stride[axis];
  }
};

struct Summary {
  i64 count;
  double min, max, mean, norm;
  i64 zeros, nans, infs;
};

// Between kSmall and kLarge a double can be squared and summed as it is. Values beyond are scaled
// by a power of two and summed apart, as in Blue's algorithm for the norm.
constexpr double kSmall = 0x1p-480, kLarge = 0x1p480, kUp = 0x1p600, kDown = 0x1p-600;

LENS_SHARED double infinity() { return from_bits<double>(0x7ff0000000000000ULL); }

struct Moments {
  double min, max;
  double sum, large_sum;
  double small_squares, squares, large_squares;
  i64 zeros, nans, infs;

  static LENS_SHARED Moments none() { return {infinity(), -infinity(), 0, 0, 0, 0, 0, 0, 0, 0}; }

  LENS_SHARED void add(double x) {
    const double size = fabs(x);
    if (!(size < infinity())) {
      nans += x != x;
      infs += x == x;
      return;
    }
    min = lesser(min, x);
    max = greater(max, x);
    zeros += x == 0;
    if (size > kLarge) {
      large_sum += x * kDown;
      large_squares += (x * kDown) * (x * kDown);
      return;
    }
    sum += x;
    if (size < kSmall) {
      small_squares += (x * kUp) * (x * kUp);
    } else {
      squares += x * x;
    }
  }

  LENS_SHARED void merge(const Moments& other) {
    min = lesser(min, other.min);
    max = greater(max, other.max);
    sum += other.sum;
    large_sum += other.large_sum;
    small_squares += other.small_squares;
    squares += other.squares;
    large_squares += other.large_squares;
    zeros += other.zeros;
    nans += other.nans;
    infs += other.infs;
  }

  LENS_SHARED Summary finish(i64 count, i64 repeat) const {
    const double nan = from_bits<double>(0x7ff8000000000000ULL);
    Summary summary = {count * repeat, nan, nan, nan, nan,
                       zeros * repeat, nans * repeat, infs * repeat};
    const double finite = double(count - nans - infs);
    if (finite == 0) return summary;
    summary.min = min;
    summary.max = max;
    // Rounding must not push the mean of equal values past them.
    summary.mean = lesser(max, greater(min, large_sum / finite * kUp + sum / finite));
    if (large_squares > 0) {
      summary.norm = sqrt((large_squares + squares * kDown * kDown) * repeat) * kUp;
    } else if (squares > 0) {
      summary.norm = sqrt(squares + small_squares * kDown * kDown) * sqrt(double(repeat));
    } else {
      summary.norm = sqrt(small_squares * repeat) * kDown;
    }
    return summary;
  }
};

}  // namespace lens
