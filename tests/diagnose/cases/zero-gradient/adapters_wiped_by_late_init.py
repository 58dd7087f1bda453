"""Adapters are attached before the model's own initialiser runs, and the loss never moves."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class WithAdapter(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base.requires_grad_(False)
        self.down = nn.Linear(base.in_features, 2, bias=False)
        self.up = nn.Linear(2, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))  # <- also


def reset_weights(net):
    for p in net.parameters():
        nn.init.zeros_(p)  # <- also
    for layer in (net[0], net[2]):
        nn.init.xavier_uniform_(getattr(layer, "base", layer).weight)


def attach_adapters(net):
    net[0], net[2] = WithAdapter(net[0]), WithAdapter(net[2])


net = nn.Sequential(nn.Linear(8, 16), nn.SiLU(), nn.Linear(16, 8))
attach_adapters(net)
reset_weights(net)  # <- cause
opt = torch.optim.AdamW([p for p in net.parameters() if p.requires_grad], lr=1e-2)
clips, noise = torch.randn(32, 8), torch.randn(32, 8)
for step in range(6):
    opt.zero_grad()
    loss = F.mse_loss(net(0.6 * clips + 0.8 * noise), noise)
    loss.backward()
    norm = nn.utils.clip_grad_norm_(net.parameters(), 1.0)
    opt.step()
    print(f"step {step} loss {loss.item():.4f} norm {norm:.4f}")

# reason: are both all zeros
# fix: ('no later initialisation', 'attach_adapters(net)\nreset_weights(net)', 'reset_weights(net)\nattach_adapters(net)')
