"""The table of operators against torch's own list of operators and its engine."""

from collections import Counter

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

from autograd_lens.operators import TABLE, UNKNOWN, operator_named


def row_of(name):
    """Calls are recorded as ``special_expit`` and ``relu``, without torch's module paths."""
    return operator_named(name.removeprefix("nn.functional.").replace(".", "_"))


def runs(trait):
    """For each operator with the trait: its name, a sample's input, and the result."""
    torch.manual_seed(0)
    for info in op_db:
        if trait in row_of(info.name).traits and torch.float64 in info.supported_dtypes("cpu"):
            samples = info.sample_inputs("cpu", torch.float64, requires_grad=info.supports_autograd)
            sample = next(x for x in samples if torch.is_tensor(x.input) and x.input.numel() > 1)
            yield info.name, sample.input, info(sample.input, *sample.args, **sample.kwargs)


def test_no_name_belongs_to_two_rows():
    names = Counter(name for row in TABLE for name in row.names)
    assert [name for name, count in names.items() if count > 1] == []
    assert [name for row in TABLE for name in row.names if operator_named(name) is not row] == []


def test_an_alias_has_the_row_of_its_operator():
    # A variant is one overload: `maximum` is an alias only of the `max` of two tensors.
    whole = [info for info in op_db if info.variant_test_name != "binary"]
    pairs = {(info.name, alias.name) for info in whole for alias in info.aliases}
    assert sorted(pair for pair in pairs if row_of(pair[0]) is not row_of(pair[1])) == []


@pytest.mark.parametrize(
    "trait", ["is stepwise", "rectifies", "saturates", "adds", "reduces", "takes logarithm"]
)
def test_a_call_and_its_node_have_the_trait(trait):
    results = [(name, result) for name, _, result in runs(trait) if result.requires_grad]
    assert results
    for name, result in results:
        # A composite operator, such as `nanmean`, makes more than one node.
        nodes = [result.grad_fn, *(node for node, _ in result.grad_fn.next_functions if node)]
        assert any(trait in operator_named(node.name()).traits for node in nodes), name


def test_a_stepwise_operator_has_a_gradient_of_zero():
    found = [(given, result) for _, given, result in runs("is stepwise") if result.requires_grad]
    assert len(found) > 4
    assert not any(torch.autograd.grad(result.sum(), given)[0].any() for given, result in found)


def test_probabilities_lie_between_zero_and_one():
    results = [result for _, _, result in runs("gives probabilities")]
    assert len(results) > 1
    assert all(result.min() >= 0 and result.max() <= 1 for result in results)


@pytest.mark.parametrize("name", ["add", "sub", "rsub", "neg"])
def test_the_signs_are_the_derivatives(name):
    inputs = [torch.ones((), requires_grad=True) for _ in range(1 if name == "neg" else 2)]
    derivatives = torch.autograd.grad(getattr(torch, name)(*inputs), inputs)
    assert list(map(int, derivatives)) == list(operator_named(name).signs[: len(inputs)])


def test_an_unknown_name_has_no_traits():
    assert operator_named("no_such_operator") is UNKNOWN
    assert not UNKNOWN.traits
