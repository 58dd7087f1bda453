"""The layer that proposes the attention region never receives a gradient."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Spotlight(nn.Module):
    def __init__(self):
        super().__init__()
        self.saliency = nn.Conv1d(2, 1, 5, padding=2)
        self.encode = nn.Conv1d(2, 6, 3)
        self.out = nn.Linear(6, 4)

    def forward(self, signal):
        present = (signal.abs().sum(1, keepdim=True) > 0).float()
        heat = torch.sigmoid(self.saliency(signal))
        region = (heat >= 0.5).float()  # <- cause
        self.coverage = region.mean().item()
        h = F.gelu(self.encode(signal * region * present))
        return self.out(h.mean(-1))


model = Spotlight()
signal = F.pad(torch.randn(5, 2, 26), (0, 6))
loss = F.cross_entropy(model(signal), torch.randint(4, (5,)))
loss.backward()

# fix: ('sigmoid(x - threshold)', '(heat >= 0.5)', '(heat - 0.5).sigmoid()')
# fix: ('soft + (hard - soft).detach()', '(heat >= 0.5).float()', 'heat + ((heat >= 0.5).float() - heat).detach()')
