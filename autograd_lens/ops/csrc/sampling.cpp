// grid_sample_field on the CPU, one SIMD vector of points at a time.
#include "sampling.h"

#include <algorithm>
#include <type_traits>

#include "runtime.h"
#include "vectors.h"

namespace lens {
namespace {

constexpr i64 kPointsPerTask = 4096;

template <class T>
struct SimdLanes {
  using Real = T;
  using Value = Vector<T>;
  using Index = Vector<int, kLanes<T>>;

  static LENS_SHARED Index index(Value x) { return __builtin_convertvector(x, Index); }

  static LENS_SHARED Value floor(Value x) {
    const Value truncated = __builtin_convertvector(index(x), Value);
    return truncated > x ? truncated - 1 : truncated;
  }

  static LENS_SHARED Value gather(const T* plane, Index at) {
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<T, float>) {
      return _mm512_mask_i32gather_ps(Value(), 0xffff, __m512i(at), plane, 4);
    } else {
      return _mm512_mask_i32gather_pd(Value(), 0xff, __m256i(at), plane, 8);
    }
#else
    Value values = {};
    LENS_UNROLL
    for (int lane = 0; lane < kLanes<T>; ++lane) values[lane] = plane[at[lane]];
    return values;
#endif
  }
};

// Samples `count` points of one image. `output` and `field` point at the first channel's results.
template <int kMode, class Real>
void sample_points(const Sampling problem, const Real* image, const Real* grid, Real* output,
                   Real* field, i64 count) {
  constexpr int kPoints = kLanes<Real>;
  for (i64 first = 0; first < count; first += kPoints) {
    const i64 points = lesser<i64>(kPoints, count - first);
    const bool partial = points < kPoints;
    Real spare[3 * kPoints];
    const Real* pairs = grid + 2 * first;
    if (partial) {
      std::fill(std::copy_n(pairs, 2 * points, spare), spare + 2 * kPoints, Real(0));
      pairs = spare;
    }
    const Vector<Real> a = load(pairs), b = load(pairs + kPoints);
    const SamplePoint<SimdLanes<Real>, kMode> point(problem, shuffle<EveryOther<0>>(a, b),
                                                    shuffle<EveryOther<1>>(a, b));
    for (i64 channel = 0; channel < problem.channels; ++channel) {
      Vector<Real> value, by_x, by_y;
      point.read(image + channel * problem.height * problem.width, value, by_x, by_y);
      const i64 at = channel * problem.points + first;
      Real* slopes = partial ? spare + kPoints : field + 2 * at;
      store(partial ? spare : output + at, value);
      store(slopes, shuffle<Zip<kPoints, 1, 0>>(by_x, by_y));
      store(slopes + kPoints, shuffle<Zip<kPoints, 1, 1>>(by_x, by_y));
      if (partial) {
        std::copy_n(spare, points, output + at);
        std::copy_n(slopes, 2 * points, field + 2 * at);
      }
    }
  }
}

template <class Real>
bool sample(const Sampling& problem, const Real* input, const Real* grid, Real* output, Real* field,
            int threads) {
  const auto kernel = problem.mode == kBilinear  ? sample_points<kBilinear, Real>
                      : problem.mode == kNearest ? sample_points<kNearest, Real>
                                                 : sample_points<kBicubic, Real>;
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
