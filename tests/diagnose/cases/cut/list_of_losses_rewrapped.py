"""The per-layer auxiliary losses show up in the total but are never optimised."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class GatedStack(nn.Module):
    def __init__(self, width=9, depth=3):
        super().__init__()
        self.gates = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))

    def forward(self, x):
        self.side_losses = []
        for gate in self.gates:
            opening = gate(x).sigmoid()
            self.side_losses.append(opening.mean())
            x = x * opening
        return x

    def side_loss(self):
        return torch.tensor(self.side_losses).mean()  # <- cause


stack = GatedStack()
x, y = torch.randn(10, 9), torch.randn(10, 9)
fit = F.mse_loss(stack(x), y)
sparsity = stack.side_loss()
log = {"fit": fit.item(), "sparsity": sparsity.item()}
loss = fit + 0.5 * sparsity
loss.backward()

# fix: ('torch.stack', 'torch.tensor(', 'torch.stack(')
