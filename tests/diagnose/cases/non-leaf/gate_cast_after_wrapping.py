"""The router of a mixture of experts stays at its starting value (a dtype move stands in for the device move)."""
# expect: non-leaf
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Mixture(nn.Module):
    def __init__(self, width, classes, experts, where):
        super().__init__()
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 12), nn.ReLU(), nn.Linear(12, classes)) for _ in range(experts)
        )
        self.router = nn.Parameter(torch.zeros(width, experts)).to(where)  # <- cause

    def forward(self, x):
        shares = (x @ self.router).softmax(-1)
        answers = torch.stack([expert(x) for expert in self.experts], 1)
        load = shares.sum(0)
        return (shares.unsqueeze(-1) * answers).sum(1), load.var() / load.mean() ** 2


where = torch.float64
model = Mixture(6, 3, 4, where).to(where)
opt = torch.optim.Adam(model.parameters(), lr=1e-2)
x = torch.randn(48, 6).to(where)
y = x[:, :3].argmax(1)
for step in range(6):
    opt.zero_grad()
    logits, balance = model(x)
    loss = F.cross_entropy(logits, y) + 0.01 * balance
    loss.backward()
    opt.step()
    print(step, round(loss.item(), 4))
with torch.no_grad():
    print("accuracy", (model(x)[0].argmax(1) == y).double().mean().item())

# fix: ('`nn.Parameter` last', 'torch.zeros(width, experts)).to(where)', 'torch.zeros(width, experts).to(where))')
