"""The first training step after a validation pass raises an error about inference tensors."""
# expect: grad-disabled
import torch
import torch.nn as nn
torch.manual_seed(0)


class Phased(nn.Module):
    def __init__(self, width=6):
        super().__init__()
        self.mix = nn.Linear(width, width)
        self.table = None

    def forward(self, seq):
        steps, width = seq.shape[-2:]
        if self.table is None or len(self.table) != steps:
            self.table = torch.outer(torch.arange(steps), 0.5 ** torch.arange(width)).cos()  # <- also
        return self.mix(seq) * self.table


def validate(model, seq):
    with torch.inference_mode():  # <- cause
        return model(seq).square().mean().item()


block = Phased()
baseline = validate(block, torch.randn(2, 11, 6))
loss = block(torch.randn(4, 11, 6)).square().mean()
loss.backward()

# fix: ('torch.no_grad()', 'inference_mode', 'no_grad')
# fix: ('.clone()', '* self.table', '* self.table.clone()')
