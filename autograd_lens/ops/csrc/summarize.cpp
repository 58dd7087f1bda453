// summarize on the CPU. Blocks that fit the first-level cache are scanned as if all values were
// ordinary, and scanned again with care only if the sums show that they were not.
#include <memory>
#include <new>
#include <type_traits>

#include "moments.h"
#include "runtime.h"
#include "vectors.h"

namespace lens {
namespace {

constexpr i64 kBlock = 4096;
// Chunks are merged in order, so the result does not depend on the number of threads.
constexpr i64 kChunk = 8 * kBlock;

// `count` is a multiple of the lanes. Sums are doubles, in which no float can overflow or vanish.
template <bool kSkipNonFinite, class Real>
Moments scan(const Real* values, i64 count) {
  using Values = Vector<Real>;
  using Wide = Vector<double>;
  constexpr int kWide = kLanes<double>, kParts = kLanes<Real> / kWide;
  const Values infinite = Real(infinity()) - Values();
  Values low = infinite, high = -infinite;
  decltype(low < high) zeros = {}, nans = {}, skipped = {};
  Wide sums[2 * kParts] = {}, squares[2 * kParts] = {};

  const auto step = [&](const Real* from, int slot) __attribute__((always_inline)) {
    const Values x = load(from);
    zeros -= x == 0;
    Real kept[kLanes<Real>];
    if constexpr (kSkipNonFinite) {
      const auto finite = x - x == 0;
      nans -= x != x;
      skipped += finite + 1;
      low = lesser(finite ? x : infinite, low);
      high = greater(finite ? x : -infinite, high);
      store(kept, finite ? x : Values());
      from = kept;
    } else {
      low = lesser(x, low);
      high = greater(x, high);
    }
    LENS_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const Wide wide = as_doubles(from + part * kWide);
      sums[slot * kParts + part] += wide;
      squares[slot * kParts + part] += wide * wide;
    }
  };
  i64 i = 0;
  for (; i + 2 * kLanes<Real> <= count; i += 2 * kLanes<Real>) {
    step(values + i, 0);
    step(values + i + kLanes<Real>, 1);
  }
  if (i < count) step(values + i, 0);

  LENS_UNROLL
  for (int part = 1; part < 2 * kParts; ++part) {
    sums[0] += sums[part];
    squares[0] += squares[part];
  }
  const auto add = [](auto a, auto b) { return a + b; };
  Moments moments = Moments::none();
  moments.min = reduce(low, [](Values a, Values b) { return lesser(a, b); });
  moments.max = reduce(high, [](Values a, Values b) { return greater(a, b); });
  moments.sum = reduce(sums[0], add);
  moments.squares = reduce(squares[0], add);
  moments.zeros = reduce(zeros, add);
  moments.nans = reduce(nans, add);
  moments.infs = reduce(skipped, add) - moments.nans;
  return moments;
}

template <class Real>
void add_block(Moments& total, const Real* values, i64 count) {
  i64 done = count - count % kLanes<Real>;
  if (done) {
    Moments moments = scan<false>(values, done);
    if (!(moments.squares < infinity())) moments = scan<true>(values, done);
    const double largest = greater(moments.max, -moments.min);
    // Squares that vanished are far below the rounding error of the largest one.
    if (largest <= 0 || (largest > kSmall && largest < kLarge)) {
      total.merge(moments);
    } else {
      done = 0;
    }
  }
  for (i64 i = done; i < count; ++i) total.add(values[i]);
}

template <class Element>
Moments scan_chunk(const Element* data, const Layout& layout, i64 begin, i64 end) {
  using Real = decltype(widen(*data));
  const i64 row = layout.size[0], stride = layout.stride[0];
  Moments total = Moments::none();
  alignas(kVectorBytes) Real buffer[kBlock];
  i64 buffered = 0;
  while (begin < end) {
    const Element* from = data + layout.offset(begin);
    const i64 count = lesser(lesser(end - begin, row - begin % row), kBlock - buffered);
    begin += count;
    if constexpr (std::is_same_v<Element, Real>) {
      if (stride == 1 && (count >= kBlock / 8 || layout.axes == 1)) {
        add_block(total, from, count);
        continue;
      }
    }
    if (stride == 1) {
      for (i64 i = 0; i < count; ++i) buffer[buffered + i] = widen(from[i]);
    } else {
      for (i64 i = 0; i < count; ++i) buffer[buffered + i] = widen(from[i * stride]);
    }
    buffered += count;
    if (buffered == kBlock) add_block(total, buffer, std::exchange(buffered, 0));
  }
  add_block(total, buffer, buffered);
  return total;
}

template <class Element>
Summary summarize(const void* untyped, const Layout& layout, int threads) {
  const auto scan_one = [&](i64 chunk) {
    const i64 end = lesser(layout.count, (chunk + 1) * kChunk);
    return scan_chunk(static_cast<const Element*>(untyped), layout, chunk * kChunk, end);
  };
  const i64 chunks = divide_up(layout.count, kChunk);
  std::unique_ptr<Moments[]> parts;
  if (threads > 1 && chunks > 1) parts.reset(new (std::nothrow) Moments[chunks]);
  if (parts) {
    // Long runs of chunks keep the prefetcher busy.
    const i64 run = divide_up(chunks, 4 * threads);
    share_tasks(divide_up(chunks, run), threads, [&](Tasks& tasks) {
      for (i64 task; tasks.take(task);) {
        const i64 end = lesser(chunks, (task + 1) * run);
        for (i64 chunk = task * run; chunk < end; ++chunk) parts[chunk] = scan_one(chunk);
      }
    });
  }
  Moments total = Moments::none();
  for (i64 chunk = 0; chunk < chunks; ++chunk) total.merge(parts ? parts[chunk] : scan_one(chunk));
  return total.finish(layout.count, layout.repeat);
}

}  // namespace
}  // namespace lens

LENS_EXPORT lens::Summary lens_summarize(const void* data, const lens::Layout* layout, int element,
                                         int threads) {
  switch (element) {
#define LENS_CASE(name, code, Element) \
  case code:                           \
    return lens::summarize<Element>(data, *layout, threads);
    LENS_ELEMENTS(LENS_CASE)
#undef LENS_CASE
  }
  return lens::Moments::none().finish(0, 1);
}

// Few arguments, because converting them is most of the cost for a tiny tensor.
LENS_EXPORT lens::Summary lens_summarize_small(const void* data, int count, int element) {
  const lens::Layout layout = {count, 1, 1, {count}, {1}};
  return lens_summarize(data, &layout, element, 1);
}
