"""Models from Hugging Face's transformers at their published sizes, with random weights."""

import pytest
import torch

import autograd_lens as al
from autograd_lens.api.state import state_of
from autograd_lens.graph.folding import fold
from tests.real_code.harness import alarms, assert_identical, declined_calls, installed

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

MODELS = {
    "gpt2": ("GPT2LMHeadModel", "GPT2Config", "GPT2Block × 12"),
    "bert": ("BertForMaskedLM", "BertConfig", "BertLayer × 12"),
    "vit": ("ViTForImageClassification", "ViTConfig", "ViTLayer × 12"),
    "resnet50": ("ResNetForImageClassification", "ResNetConfig", "ResNetStage"),
}


def batch_for(name):
    if name in ("vit", "resnet50"):
        return {"pixel_values": torch.randn(2, 3, 224, 224), "labels": torch.tensor([0, 1])}
    tokens = torch.randint(1, 1000, (2, 16))
    mask = torch.ones_like(tokens)
    mask[1, 12:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens}


@pytest.mark.parametrize("name", MODELS)
def test_trace_draw_call_and_step(name):
    import transformers

    architecture, config, landmark = MODELS[name]
    torch.manual_seed(0)
    model = getattr(transformers, architecture)(getattr(transformers, config)()).train()
    batch = batch_for(name)

    def training_step():
        torch.manual_seed(1)
        model.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        return loss

    expected_loss = training_step().detach()
    expected = [parameter.grad for parameter in model.parameters()]
    before = installed()
    with al.trace() as trace:
        loss = training_step()
    assert installed() == before
    assert_identical(loss, expected_loss)
    assert_identical([parameter.grad for parameter in model.parameters()], expected)
    assert alarms(trace) == []

    assert len(fold(state_of(trace).graph, trace.findings).boxes) <= 40
    assert landmark in trace.to_dot()
    for node in trace.nodes:
        assert all(each is None or each.isfinite().all() for each in node.call()), node.name
    # Each real gradient beyond the budget costs a replay of the pass, so only a few are compared.
    assert declined_calls(trace.nodes[:: len(trace.nodes) // 4]) == []

    stepper = trace.stepper(loss)
    stepper.run()
    assert stepper.done
    for parameter in model.parameters():
        torch.testing.assert_close(stepper.grad(parameter), parameter.grad)
    trace.close()
