// SIMD vectors as wide as the instruction set that this copy of the library is compiled for.
// They are GCC's and Clang's vector extensions, so the same code is SSE2, AVX2, AVX-512 or NEON.
#pragma once

#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "common.h"

namespace lens {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int kCount>
struct VectorOf {
  typedef T type __attribute__((vector_size(kCount * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(kCount * sizeof(T)), aligned(1)));
};

template <class T, int kCount = kLanes<T>>
using Vector = typename VectorOf<T, kCount>::type;

template <class T>
LENS_SHARED Vector<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, kLanes<T>>::unaligned*>(from);
}

template <class T>
LENS_SHARED void store(T* to, Vector<T> values) {
  *reinterpret_cast<typename VectorOf<T, kLanes<T>>::unaligned*>(to) = values;
}

// Touches no more than `count` elements. The other lanes are zero.
template <class T>
LENS_SHARED Vector<T> load_up_to(const T* from, i64 count) {
  if (__builtin_expect(count >= kLanes<T>, true)) return load(from);
  T lanes[kLanes<T>] = {};
  for (i64 i = 0; i < count; ++i) lanes[i] = from[i];
  return load(lanes);
}

template <class T>
LENS_SHARED void store_up_to(T* to, Vector<T> values, i64 count) {
  if (__builtin_expect(count >= kLanes<T>, true)) return store(to, values);
  T lanes[kLanes<T>];
  store(lanes, values);
  for (i64 i = 0; i < count; ++i) to[i] = lanes[i];
}

LENS_SHARED Vector<double> as_doubles(Vector<double> values, int) { return values; }

// The lower (part 0) or upper half. GCC makes slow code of the generic conversion on x86.
LENS_SHARED Vector<double> as_doubles(Vector<float> values, int part) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xff, part ? _mm512_extractf32x8_ps(values, 1)
                                          : _mm512_extractf32x8_ps(values, 0));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(part ? _mm256_extractf128_ps(values, 1) : _mm256_castps256_ps128(values));
#else
  return Vector<double>{values[2 * part], values[2 * part + 1]};
#endif
}

template <class Pattern, class V, int... kLane>
LENS_SHARED V shuffle(V a, V b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(kLane, sizeof...(kLane))...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pattern::source(kLane, sizeof...(kLane))...});
#endif
}

// Lane i of the result is lane `Pattern::source(i, lanes)` of `a` followed by `b`.
template <class Pattern, class V>
LENS_SHARED V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, sizeof(V) / sizeof(a[0])>());
}

// Within each group of kGroup lanes: runs of kRun lanes, in turn from a and b, out of the group's
// lower (kHalf = 0) or upper half.
template <int kGroup, int kRun, int kHalf>
struct Zip {
  static constexpr int source(int lane, int lanes) {
    const int run = lane % kGroup / kRun;
    return lane / kGroup * kGroup + kHalf * kGroup / 2 + run / 2 * kRun + lane % kRun +
           run % 2 * lanes;
  }
};

template <int kFirst>
struct EveryOther {
  static constexpr int source(int lane, int) { return 2 * lane + kFirst; }
};

template <int kDistance>
struct Swap {
  static constexpr int source(int lane, int) { return lane ^ kDistance; }
};

template <int kDistance = 1, class V, class Combine>
LENS_SHARED auto reduce(V values, Combine combine) {
  if constexpr (kDistance * sizeof(values[0]) < sizeof(V)) {
    const V partners = shuffle<Swap<kDistance>>(values, values);
    return reduce<2 * kDistance>(combine(values, partners), combine);
  } else {
    return +values[0];
  }
}

template <int kGroup, int kRun, int kDistance, class V, int kCount>
LENS_SHARED void zip_rows(V (&rows)[kCount]) {
  LENS_UNROLL
  for (int i = 0; i < kCount; ++i) {
    if (i & kDistance) continue;
    const V a = rows[i], b = rows[i + kDistance];
    rows[i] = shuffle<Zip<kGroup, kRun, 0>>(a, b);
    rows[i + kDistance] = shuffle<Zip<kGroup, kRun, 1>>(a, b);
  }
}

// Transposes a square tile. The first steps stay within 128 bits, where shuffles are cheapest.
template <class V, int kCount>
LENS_SHARED void transpose(V (&rows)[kCount]) {
  constexpr int kNear = 16 * kCount / sizeof(V);
  if constexpr (kNear == 4) zip_rows<kNear, 1, 2>(rows);
  zip_rows<kNear, 1, 1>(rows);
  if constexpr (kCount > kNear) zip_rows<2 * kNear, kNear, kNear>(rows);
  if constexpr (kCount > 2 * kNear) zip_rows<4 * kNear, 2 * kNear, 2 * kNear>(rows);
}

}  // namespace lens
