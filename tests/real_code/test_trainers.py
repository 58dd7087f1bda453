"""Training that a library drives: LoRA under the Hugging Face Trainer, and a Lightning module."""

import pytest
import torch
from torch import nn

from autograd_lens.api.state import state_of
from tests.real_code.harness import traced_unchanged

pytestmark = pytest.mark.slow


def alarms(trace):
    assert state_of(trace).recording.failure is None
    return [each for each in trace.findings if each.severity != "note"]


def lora_run(folder, *, labelled=True, zero_both=False, checkpointing=False):
    import peft
    import transformers

    def program():
        config = transformers.LlamaConfig(
            vocab_size=32,
            hidden_size=16,
            intermediate_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
        )
        model = peft.get_peft_model(
            transformers.LlamaForCausalLM(config),
            peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"),
        )
        for name, parameter in model.named_parameters():
            if zero_both and "lora_A" in name:
                nn.init.zeros_(parameter)
        rows = [
            {"input_ids": row, "labels": row if labelled else torch.full_like(row, -100)}
            for row in torch.randint(32, (8, 6))
        ]
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=3,
            per_device_train_batch_size=2,
            learning_rate=1e-2,
            gradient_checkpointing=checkpointing,
            use_cpu=True,
            report_to=[],
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        trainer.train()
        return [each.detach() for each in model.parameters()]

    return traced_unchanged(program)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_healthy_lora_has_the_librarys_lines_with_the_users_beside_them(tmp_path, checkpointing):
    trace = lora_run(tmp_path, checkpointing=checkpointing)
    assert trace.verdict.status == "passed", trace.report()
    node = next(each for each in trace.nodes if each.module.endswith("layers.1.mlp.down_proj"))
    assert node.location.label == "transformers/models/llama/modeling_llama.py"
    assert node.location.expression.startswith("self.down_proj(")
    assert node.location.user_line.code == "trainer.train()"


def test_a_batch_in_which_no_label_counts(tmp_path):
    (finding,) = alarms(lora_run(tmp_path, labelled=False))
    assert "label" in finding.message and "clamp" not in finding.fix
    assert finding.location.label == "transformers/loss/loss_utils.py"
    assert finding.location.user_line.code == "trainer.train()"


def test_lora_with_both_factors_zero_under_checkpointing(tmp_path):
    findings = alarms(lora_run(tmp_path, zero_both=True, checkpointing=True))
    assert {each.kind for each in findings} == {"zero-gradient"}
    for finding in findings:
        assert "lora_A" in finding.message and "lora_B" in finding.message


def lightning_run(between):
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Linear(4, 8), nn.Linear(8, 1)

        def training_step(self, batch):
            hidden = between(self.body(batch[0]))
            return nn.functional.mse_loss(self.head(hidden), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def program():
        model = Regression()
        data = torch.utils.data.TensorDataset(torch.randn(12, 4), torch.randn(12, 1))
        trainer = lightning.Trainer(max_steps=3, accelerator="cpu", barebones=True)
        trainer.fit(model, torch.utils.data.DataLoader(data, batch_size=4))
        return [each.detach() for each in model.parameters()]

    return traced_unchanged(program)


def test_a_healthy_lightning_module():
    trace = lightning_run(torch.tanh)
    assert trace.verdict.status == "passed", trace.report()
    call = state_of(trace).graph.passes[-1].location
    assert call.label.startswith("lightning/") and ".backward(" in call.expression
    assert call.user_line.code.startswith("trainer.fit(")
    assert trace.node("MseLossBackward0").location.user_line is None


def test_a_detach_in_a_lightning_module():
    trace = lightning_run(torch.Tensor.detach)
    (finding,) = alarms(trace)
    assert (finding.kind, finding.location.code) == ("cut", "hidden = between(self.body(batch[0]))")
    assert sorted(finding.tensors) == ["model.body.bias", "model.body.weight"]
    assert "fit(" not in finding.message
