"""One change at a random place: the comparison must name its module and line, or stay quiet."""

import itertools

import pytest

import autograd_lens as al
from tests.compare.planted import is_right, planted_case

MODELS = ("MLP", "CNN", "Transformer")


def misses(change, seeds, depth, saved=None):
    cases = list(itertools.product(seeds, MODELS, (False, True)))
    found = []
    for seed, model, autocast in cases:
        case = planted_case(seed, model, change, autocast, depth)
        comparison = al.compare(saved(case.a) if saved else case.a, case.b)
        if not is_right(comparison, case, change, is_saved=bool(saved)):
            found.append(f"{seed=} {model} {autocast=}, {case.module}:{case.line}\n{comparison}")
    return found, len(cases)


def check(change, missed, count):
    allowed = 0 if change == "none" else 0.05 * count
    print(f"{change}: {count - len(missed)} of {count} right")
    assert len(missed) <= allowed, "\n\n".join(missed)


@pytest.mark.parametrize("change", ["forward", "backward", "none"])
def test_a_sample(change):
    check(change, *misses(change, range(4), depth=2))


@pytest.mark.slow
@pytest.mark.parametrize("change", ["forward", "backward", "none"])
def test_at_full_size(change):
    check(change, *misses(change, range(100, 120), depth=6))


@pytest.mark.slow
@pytest.mark.parametrize("change", ["forward", "backward", "none"])
def test_against_a_saved_trace(change, tmp_path):
    def saved(trace):
        trace.save(tmp_path / "a.json")
        return al.load(tmp_path / "a.json")

    check(change, *misses(change, range(200, 204), depth=3, saved=saved))
