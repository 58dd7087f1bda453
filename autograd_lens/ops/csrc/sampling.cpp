// grid_sample_field on the CPU, one SIMD vector of points at a time.
#include "sampling.h"

#include <new>
#include <type_traits>

#include "runtime.h"
#include "vectors.h"

namespace lens {
namespace {

constexpr i64 kPointsPerTask = 4096;

#if defined(__AVX512F__)
template <int kHow>
LENS_SHARED Vector<float> rounded(Vector<float> x) {
  return _mm512_maskz_roundscale_ps(0xffff, x, kHow);
}

template <int kHow>
LENS_SHARED Vector<double> rounded(Vector<double> x) {
  return _mm512_maskz_roundscale_pd(0xff, x, kHow);
}
#elif defined(__AVX2__)
template <int kHow>
LENS_SHARED Vector<float> rounded(Vector<float> x) {
  return _mm256_round_ps(x, kHow);
}

template <int kHow>
LENS_SHARED Vector<double> rounded(Vector<double> x) {
  return _mm256_round_pd(x, kHow);
}
#endif

template <class T>
struct SimdLanes {
  using Real = T;
  using Value = Vector<T>;
  using Index = Vector<int, kLanes<T>>;

  static LENS_SHARED Index index(Value x) { return __builtin_convertvector(x, Index); }

  static LENS_SHARED bool none_negative(Value x) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<T, float>) {
      return !_mm512_cmp_ps_mask(x, Value(), _CMP_LT_OQ);
    } else {
      return !_mm512_cmp_pd_mask(x, Value(), _CMP_LT_OQ);
    }
#elif defined(__AVX2__)
    return !_mm256_movemask_epi8(__m256i(x < 0));
#else
    return reduce(x, [](Value a, Value b) { return lesser(a, b); }) >= 0;
#endif
  }

  // Both take values that fit an int. `round` breaks ties towards the even number.
#if defined(__AVX2__)
  static LENS_SHARED Value floor(Value x) { return rounded<_MM_FROUND_FLOOR>(x); }
  static LENS_SHARED Value round(Value x) { return rounded<_MM_FROUND_NINT>(x); }
#else
  static LENS_SHARED Value floor(Value x) {
    const Value truncated = __builtin_convertvector(index(x), Value);
    return truncated > x ? truncated - 1 : truncated;
  }

  static LENS_SHARED Value round(Value x) {
    const Value below = floor(x), fraction = x - below, even = floor((below + 1) / 2) * 2;
    return fraction == T(0.5) ? even : fraction > T(0.5) ? below + 1 : below;
  }
#endif

  // Reads kCount adjacent pixels for each lane. Plain loads beat the gather instructions on many
  // processors, and one load fetches two floats.
  template <int kCount>
  static LENS_SHARED void gather_run(const T* plane, Index at, Value (&pixels)[kCount]) {
    unsigned offsets[kLanes<T>];
    __builtin_memcpy(offsets, &at, sizeof at);
    asm("" : "+m"(offsets));  // Reloading them is cheaper than extracting each from its register.
    if constexpr (std::is_same_v<T, float> && kCount > 1) {
      LENS_UNROLL
      for (int i = 0; i < kCount; i += 2) {
        const Value a = Value(collect<double>(plane + i, offsets));
        const Value b = Value(collect<double>(plane + i, offsets + kLanes<double>));
        pixels[i] = shuffle<EveryOther<0>>(a, b);
        pixels[i + 1] = shuffle<EveryOther<1>>(a, b);
      }
    } else {
      LENS_UNROLL
      for (int i = 0; i < kCount; ++i) pixels[i] = collect<T>(plane + i, offsets);
    }
  }

  template <class Item>
  static LENS_SHARED Vector<Item> collect(const T* plane, const unsigned* offsets) {
    return collect<Item>(plane, offsets, std::make_integer_sequence<int, kLanes<Item>>());
  }

  template <class Item, int... kLane>
  static LENS_SHARED Vector<Item> collect(const T* plane, const unsigned* offsets,
                                          std::integer_sequence<int, kLane...>) {
    const auto item = [](const T* from) {
      Item value;
      __builtin_memcpy(&value, from, sizeof value);
      return value;
    };
    return Vector<Item>{item(plane + offsets[kLane])...};
  }
};

// Samples `count` points of one image. `output` and `field` point at the first channel's results.
template <int kMode, class Real>
void sample_points(const Sampling problem, const Real* image, const Real* grid, Real* output,
                   Real* field, i64 count) {
  using Values = Vector<Real>;
  using Point = SamplePoint<SimdLanes<Real>, kMode>;
  constexpr int kStep = kLanes<Real>, kRound = 8;
  // Locating a point is one long chain of dependent steps. Doing several before reading any pixel
  // lets the processor overlap them.
  for (i64 start = 0; start < count; start += kRound * kStep) {
    const i64 end = lesser<i64>(count, start + kRound * kStep);
    Point points[kRound];
    for (i64 first = start; first < end; first += kStep) {
      const Values a = load_up_to(grid + 2 * first, 2 * (end - first));
      const Values b = load_up_to(grid + 2 * first + kStep, 2 * (end - first) - kStep);
      const i64 ahead = lesser<i64>(first + 2 * kRound * kStep, count - 1);
      __builtin_prefetch(grid + 2 * ahead);
      __builtin_prefetch(output + ahead, 1);
      __builtin_prefetch(field + 2 * ahead, 1);
      new (points + (first - start) / kStep)
          Point(problem, shuffle<EveryOther<0>>(a, b), shuffle<EveryOther<1>>(a, b));
    }
    for (i64 first = start; first < end; first += kStep) {
      const auto write = [&](i64 channel, Values value, Values by_x, Values by_y)
          __attribute__((always_inline)) {
        const i64 at = channel * problem.points + first, left = end - first;
        store_up_to(output + at, value, left);
        store_up_to(field + 2 * at, shuffle<Zip<kStep, 1, 0>>(by_x, by_y), 2 * left);
        store_up_to(field + 2 * at + kStep, shuffle<Zip<kStep, 1, 1>>(by_x, by_y),
                    2 * left - kStep);
      };
      points[(first - start) / kStep].read(problem, image, write);
    }
  }
}

// `nearest` does so little for each point that the loop around it counts. This one has the padding
// compiled in, and leaves the last, partial vector to `sample_points`.
template <int kPadding, class Real>
void sample_nearest(const Sampling given, const Real* image, const Real* grid, Real* output,
                    Real* field, i64 count) {
  using Values = Vector<Real>;
  constexpr int kStep = kLanes<Real>;
  Sampling problem = given;
  problem.channels = 1;
  problem.padding = kPadding;
  const i64 whole = count - count % kStep;
  for (i64 channel = 0; channel < given.channels; ++channel) {
    const Real* plane = image + channel * given.height * given.width;
    Real* const to = output + channel * given.points;
    Real* const slopes = field + 2 * channel * given.points;
    for (i64 at = 0; at < whole; at += kStep) {
      const Values a = load(grid + 2 * at), b = load(grid + 2 * at + kStep);
      const SamplePoint<SimdLanes<Real>, kNearest> point(problem, shuffle<EveryOther<0>>(a, b),
                                                         shuffle<EveryOther<1>>(a, b));
      point.read(problem, plane, [&](i64, Values value, Values by_x, Values by_y) {
        store(to + at, value);
        store(slopes + 2 * at, shuffle<Zip<kStep, 1, 0>>(by_x, by_y));
        store(slopes + 2 * at + kStep, shuffle<Zip<kStep, 1, 1>>(by_x, by_y));
      });
    }
  }
  sample_points<kNearest>(given, image, grid + 2 * whole, output + whole, field + 2 * whole,
                          count - whole);
}

template <class Real>
bool sample(const Sampling& problem, const Real* input, const Real* grid, Real* output, Real* field,
            int threads) {
  const auto kernel = problem.mode == kBilinear    ? sample_points<kBilinear, Real>
                      : problem.mode == kBicubic   ? sample_points<kBicubic, Real>
                      : problem.padding == kZeros  ? sample_nearest<kZeros, Real>
                      : problem.padding == kBorder ? sample_nearest<kBorder, Real>
                                                   : sample_nearest<kReflection, Real>;
  const i64 results = problem.batch * problem.channels * problem.points;
  prefer_huge_pages(output, results * sizeof(Real));
  prefer_huge_pages(field, 2 * results * sizeof(Real));
  const i64 tasks_per_image = divide_up(problem.points, kPointsPerTask);
  if (results <= kPointsPerTask) threads = 1;
  return share_tasks(problem.batch * tasks_per_image, threads, [&](Tasks& tasks) {
    for (i64 task; tasks.take(task);) {
      const i64 image = task / tasks_per_image, first = task % tasks_per_image * kPointsPerTask;
      const i64 at = image * problem.channels * problem.points + first;
      kernel(problem, input + image * problem.channels * problem.height * problem.width,
             grid + 2 * (image * problem.points + first), output + at, field + 2 * at,
             lesser(kPointsPerTask, problem.points - first));
    }
  });
}

}  // namespace
}  // namespace lens

// All tensors are contiguous. A plane has under 2^31 pixels, and at most 2^24 along an axis.
#define LENS_SAMPLE(name, Real)                                                                 \
  LENS_EXPORT bool lens_sample_##name(const lens::Sampling* problem, const Real* input,         \
                                      const Real* grid, Real* output, Real* field,              \
                                      int threads) {                                            \
    return lens::sample(*problem, input, grid, output, field, threads);                         \
  }
LENS_SAMPLE(float32, float)
LENS_SAMPLE(float64, double)
