"""An expert without samples writes nothing into the shared result."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
x, kinds = torch.randn(4, 4), torch.tensor([1, 2, 1, 2])
out = torch.zeros(4, 4)
for kind, expert in enumerate(experts):
    rows = (kinds == kind).nonzero()[:, 0]
    out.index_copy_(0, rows, expert(x[rows]))
out.square().mean().backward()

# verdict: inconclusive
