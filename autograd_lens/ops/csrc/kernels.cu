// The CUDA kernels. cuda/kernels.py appends one of the macros at the end for each kernel it needs.
// All loops stride over the grid, so any number of blocks covers any size.
#include "band.h"
#include "moments.h"
#include "sampling.h"

namespace lens {

constexpr int kBlockSize = 256;  // BLOCK_SIZE in cuda/kernels.py.

LENS_SHARED i64 first_index() { return i64(blockIdx.x) * kBlockSize + threadIdx.x; }
LENS_SHARED i64 index_step() { return i64(gridDim.x) * kBlockSize; }

// Every thread of the block must call it. The fixed tree makes the result reproducible.
LENS_SHARED Moments merge_block(const Moments& own) {
  __shared__ Moments shared[kBlockSize];
  shared[threadIdx.x] = own;
  __syncthreads();
  for (unsigned half = kBlockSize / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) shared[threadIdx.x].merge(shared[threadIdx.x + half]);
    __syncthreads();
  }
  return shared[0];
}

LENS_SHARED void write_summary(const Moments& moments, const Layout& layout, double* result) {
  const Summary summary = moments.finish(layout.count, layout.repeat);
  result[0] = double(summary.count);
  result[1] = summary.min;
  result[2] = summary.max;
  result[3] = summary.mean;
  result[4] = summary.norm;
  result[5] = double(summary.zeros);
  result[6] = double(summary.nans);
  result[7] = double(summary.infs);
}

// A single block writes `result`. Several write `parts`, which merge_parts then finishes.
template <class Element>
LENS_SHARED void summarize(const Element* data, const Layout& layout, Moments* parts,
                           double* result) {
  Moments own = Moments::none();
  for (i64 i = first_index(); i < layout.count; i += index_step()) {
    own.add(widen(data[layout.offset(i)]));
  }
  const Moments block = merge_block(own);
  if (threadIdx.x != 0) return;
  if (gridDim.x == 1) {
    write_summary(block, layout, result);
  } else {
    parts[blockIdx.x] = block;
  }
}

LENS_SHARED void merge_parts(const Moments* parts, i64 count, const Layout& layout,
                             double* result) {
  Moments own = Moments::none();
  for (i64 i = threadIdx.x; i < count; i += kBlockSize) own.merge(parts[i]);
  const Moments block = merge_block(own);
  if (threadIdx.x == 0) write_summary(block, layout, result);
}

// Applies `band` to the middle axis of (outer, band.sources, inner). `count` results are written.
template <class Real>
LENS_SHARED void resize(const Real* source, Real* target, const Band<Real>& band, i64 count,
                        i64 inner) {
  for (i64 i = first_index(); i < count; i += index_step()) {
    const i64 row = i / inner;
    const Real* line = source + row / band.targets * band.sources * inner + i % inner;
    const auto read = [=](i64 column) { return line[column * inner]; };
    target[i] = band.template gather<Real>(row % band.targets, read);
  }
}

template <class T>
struct OneLane {
  using Real = T;
  using Value = T;
  using Index = int;
  static LENS_SHARED int index(T x) { return int(x); }
  static LENS_SHARED bool none_negative(T x) { return x >= 0; }
  static LENS_SHARED T floor(T x) { return ::floor(x); }
  static LENS_SHARED T round(T x) { return ::rint(x); }

  template <int kCount>
  static LENS_SHARED void gather_run(const T* plane, int at, T (&pixels)[kCount]) {
    LENS_UNROLL
    for (int i = 0; i < kCount; ++i) pixels[i] = plane[at + i];
  }
};

template <int kMode, class Real>
LENS_SHARED void sample(const Sampling& problem, const Real* input, const Real* grid, Real* output,
                        Real* field) {
  for (i64 i = first_index(); i < problem.batch * problem.points; i += index_step()) {
    const SamplePoint<OneLane<Real>, kMode> point(problem, grid[2 * i], grid[2 * i + 1]);
    const i64 first_plane = i / problem.points * problem.channels;
    const auto write = [&](i64 channel, Real value, Real by_x, Real by_y) {
      const i64 at = (first_plane + channel) * problem.points + i % problem.points;
      output[at] = value;
      field[2 * at] = by_x;
      field[2 * at + 1] = by_y;
    };
    point.read(problem, input + first_plane * problem.height * problem.width, write);
  }
}

}  // namespace lens

#define LENS_ENTRY extern "C" __global__ void __launch_bounds__(lens::kBlockSize)

#define LENS_SUMMARIZE(name, Element)                                                       \
  LENS_ENTRY name(const Element* data, lens::Layout layout, lens::Moments* parts,           \
                  double* result) {                                                         \
    lens::summarize(data, layout, parts, result);                                           \
  }

#define LENS_MERGE(name, Real)                                                              \
  LENS_ENTRY name(const lens::Moments* parts, lens::i64 count, lens::Layout layout,         \
                  Real* result) {                                                           \
    lens::merge_parts(parts, count, layout, result);                                        \
  }

#define LENS_RESIZE(name, Real)                                                             \
  LENS_ENTRY name(const Real* source, Real* target, lens::Band<Real> band, lens::i64 count, \
                  lens::i64 inner) {                                                        \
    lens::resize(source, target, band, count, inner);                                       \
  }

#define LENS_SAMPLE(name, Real)                                                             \
  LENS_ENTRY name(lens::Sampling problem, const Real* input, const Real* grid,              \
                  Real* output, Real* field) {                                              \
    if (problem.mode == lens::kBilinear) {                                                  \
      lens::sample<lens::kBilinear>(problem, input, grid, output, field);                   \
    } else if (problem.mode == lens::kNearest) {                                            \
      lens::sample<lens::kNearest>(problem, input, grid, output, field);                    \
    } else {                                                                                \
      lens::sample<lens::kBicubic>(problem, input, grid, output, field);                    \
    }                                                                                       \
  }
