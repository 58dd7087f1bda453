import math
import random
import warnings
from fractions import Fraction

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from autograd_lens import LensError, ops
from autograd_lens.ops import twins
from autograd_lens.ops.abi import ELEMENTS

INF, NAN = math.inf, math.nan


def assert_summary(summary, x, precision=1e-6):
    """Compare with Python's own arithmetic, which neither overflows nor loses digits here."""
    values = x.flatten().tolist()
    finite = [value for value in values if math.isfinite(value)]
    counts = (
        len(values),
        values.count(0),
        sum(map(math.isnan, values)),
        sum(map(math.isinf, values)),
    )
    assert (summary.count, summary.zeros, summary.nans, summary.infs) == counts
    if not finite:
        assert all(map(math.isnan, (summary.min, summary.max, summary.mean, summary.norm)))
        return
    assert (summary.min, summary.max) == (float(min(finite)), float(max(finite)))
    largest = max(map(abs, finite))
    mean = sum(map(Fraction, finite)) if largest > 1e300 else math.fsum(finite)
    slack = precision * largest / math.sqrt(len(finite))
    assert summary.mean == pytest.approx(float(mean / len(finite)), rel=precision, abs=slack)
    assert summary.norm == pytest.approx(math.hypot(*finite), rel=precision, abs=1e-323)


@pytest.mark.parametrize("dtype", ELEMENTS, ids=str)
def test_every_dtype_and_length(device, dtype):
    for count in (0, 1, 7, 16, 17, 130, 2048, 4097, 9000):
        x = (torch.randn(count) * 30).where(torch.rand(count) > 0.2, 0)
        x = (x if dtype.is_signed else x.abs()).to(dtype)
        assert_summary(ops.summarize(x.to(device)), x, 1e-13 if dtype == torch.float64 else 1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_non_finite_values_are_counted_and_left_out(device, dtype):
    rng = random.Random(0)
    for count in (1, 3, 16, 33, 5000, 70000):
        x = torch.randn(count, dtype=dtype)
        for value in rng.choices([NAN, INF, -INF, -0.0], k=3):
            x[rng.randrange(count)] = value
        assert_summary(ops.summarize(x.to(device)), x)
    for value in (NAN, INF, -INF):
        x = torch.full((100,), value, dtype=dtype)
        assert_summary(ops.summarize(x.to(device)), x)


@pytest.mark.parametrize(
    ("dtype", "scales"),
    [
        (torch.float32, [1e-44, 1e-38, 1e-23, 1e-12, 1e17, 1e19, 3e38]),
        (torch.float64, [1e-320, 1e-200, 1e-160, 1e-144, 1e144, 1e154, 1e200, 1.7e308]),
    ],
    ids=["float32", "float64"],
)
def test_huge_and_tiny_values(device, dtype, scales):
    for scale in scales:
        for count in (5, 4200):
            x = torch.rand(count, dtype=dtype) * scale
            assert_summary(ops.summarize(x.to(device)), x)
    mixed = torch.tensor(scales, dtype=dtype).repeat_interleave(700) * 0.5
    assert_summary(ops.summarize(mixed.to(device)), mixed)


def test_the_mean_of_equal_values_is_that_value(device):
    x = torch.full((10000,), 0.1, device=device)
    assert ops.summarize(x).mean == x[0].item()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_16_bit_pattern(device, dtype):
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    for part in (x, x[2**15 : 2**15 + 1024], x[2**15 : 2**15 + 20000]):
        assert_summary(ops.summarize(part.to(device)), part)


def test_any_strides(device):
    base = torch.randn(6, 10, 700, device=device).relu()
    base[2, 3, 4], base[0, 0, 0] = NAN, INF
    views = [
        base.permute(2, 0, 1),
        base[:, 1:4, 3:],
        base[::2, ::3, ::5],
        base[1:, 2, 5],
        base[:2, :1, :50].expand(3, 2, 7, 50),
        base[0, 0, 1].expand(40, 40),
        base[0, 0].unfold(0, 20, 3),
        base[0, 0, 2],
        base.half()[1:3, :, 1::2],
        torch.randn([3] * 9, device=device)[(slice(0, 3, 2),) * 9],
        base[0].to(torch.complex64).conj().imag,
    ]
    for view in views:
        assert_summary(ops.summarize(view), view)


@pytest.mark.parametrize("scale", [1, 1e-300, 1e307, 1.7e308, NAN])
def test_the_twin_never_copies_more_than_a_piece(monkeypatch, scale):
    class LargestCopy(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **(kwargs or {}))
            if not operator.is_view and isinstance(result, torch.Tensor):
                self.elements = max(self.elements, result.numel())
            return result

    monkeypatch.setattr(twins, "_PIECE", 300)
    base = (torch.rand(3, 40, 50, dtype=torch.float64) * 2 - 1).relu() * scale
    base[0, :20], base[1, 3, 4] = NAN, INF
    for x in (base, base.flatten(), base.permute(2, 0, 1)[::2]):
        with LargestCopy() as largest:
            numbers = twins.summarize(x)
        assert_summary(ops.statistics.Statistics(*numbers.tolist()), x, 1e-13)
        assert largest.elements <= 300


def test_counts_stay_exact_where_float32_cannot_count(real_device):
    count = 2**24 + 3
    x = torch.zeros(count, device=real_device)
    x[5], x[-1] = NAN, 2
    assert ops.summarize(x) == (count, 0, 2, 2 / (count - 1), 2, count - 2, 1, 0)
    assert ops.summarize(x[:1].expand(2**40)).zeros == 2**40


def test_unusual_tensors_count_as_their_dense_values(real_device):
    dense = torch.tensor([[0, 2.0, 0], [3, 0, NAN]], device=real_device)
    twice = torch.sparse_coo_tensor([[1, 1]], [1.0, 2.0], (4,), check_invariants=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        nested = torch.nested.nested_tensor([dense[0], dense[1, :2]])
        cases = [
            (dense.to_sparse(), dense),
            (dense.to_sparse_csr(), dense),
            (torch.zeros(5).to_sparse(), torch.zeros(5)),
            (twice, twice.to_dense()),
            (nested, dense.flatten()[:5]),
            (torch.nested.as_nested_tensor(list(dense), layout=torch.jagged), dense),
            (torch.tensor([3 + 4j, 0], device=real_device).conj(), torch.tensor([5, 0])),
            (dense[0].to(torch.float8_e4m3fn), dense[0]),
            (torch.tensor([0, 60000], dtype=torch.uint16), torch.tensor([0, 60000])),
            (torch._efficientzerotensor(3), torch.zeros(3)),
            (torch.nn.Parameter(dense), dense),
            (dense.as_subclass(type("Mine", (torch.Tensor,), {})), dense),
        ]
    for x, values in cases:
        assert_summary(ops.summarize(x), values)


def test_a_wrapper_subclass_is_read_through_its_operators():
    class Doubled(torch.Tensor):
        def __new__(cls, half):
            return torch.Tensor._make_wrapper_subclass(cls, half.shape, dtype=half.dtype)

        def __init__(self, half):
            self.stored = half

        @classmethod
        def __torch_dispatch__(cls, func, types, args, kwargs=None):
            if func is torch.ops.aten.detach.default:
                return Doubled(args[0].stored)
            return func(args[0].stored * 2, *args[1:], **(kwargs or {}))

    assert_summary(ops.summarize(Doubled(torch.arange(4.0))), torch.arange(4.0) * 2)


def test_inside_torch_func(real_device):
    x, seen = torch.arange(3.0, device=real_device), []
    torch.func.grad(lambda x: (seen.append(ops.summarize(x * 2)), x.sum())[1])(x)
    assert_summary(seen[0], x * 2)
    with pytest.raises(LensError, match="vmap"):
        torch.func.vmap(ops.summarize)(x)


def test_tensors_without_values_are_refused():
    freed = torch.ones(10)
    tail = freed[5:]
    ops.summarize(freed)
    freed.untyped_storage().resize_(0)
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(3)
    for x in (freed, tail, fake, torch.ones(3, device="meta")):
        with pytest.raises(LensError, match="values"):
            ops.summarize(x)
    with pytest.raises(LensError, match="is a list"):
        ops.summarize([1.0])
