"""An L1 penalty on weights that always sum to one."""
# expect: zero-gradient
import torch
from torch import nn

torch.manual_seed(0)
net = nn.Linear(5, 4)


def objective():
    weights = net(torch.randn(8, 5)).softmax(1)  # <- cause
    sparsity = weights.abs().mean()  # <- also
    return (weights @ torch.randn(4)).square().mean() + sparsity


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = objective()
    opt.zero_grad()
    loss.backward()
    opt.step()

# reason: the loss term `sparsity` trains nothing
