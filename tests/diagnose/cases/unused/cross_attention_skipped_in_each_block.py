"""Each block of a stack has a layer that only runs if it is given a context."""
# expect: unused
import torch
import torch.nn as nn

torch.manual_seed(0)

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.own = nn.Linear(4, 4)
        self.cross = nn.Linear(4, 4)  # <- cause

    def forward(self, x, context=None):
        return self.own(x) if context is None else self.own(x) + self.cross(context)


blocks = nn.ModuleList([Block(), Block()])
x = torch.randn(8, 4)
assert bool(x.isfinite().all())
for block in blocks:
    x = block(x)
x.square().mean().backward()

# reason: never uses
