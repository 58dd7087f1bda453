"""The size of rows that were normalised is penalised."""
# expect: zero-gradient
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(6, 4)


def objective():
    z = F.normalize(net(torch.randn(8, 6)), dim=1)  # <- cause
    size = z.square().sum(1).mean()  # <- also
    return F.cross_entropy(z, torch.randint(4, (8,))) + 0.1 * size


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = objective()
    opt.zero_grad()
    loss.backward()
    opt.step()

# reason: does not change with the input of `normalize`
