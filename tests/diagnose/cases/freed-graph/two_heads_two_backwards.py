"""Two losses on one trunk are differentiated one after the other."""
# expect: freed-graph
import torch
import torch.nn as nn

torch.manual_seed(0)
trunk, left, right = nn.Linear(3, 4), nn.Linear(4, 1), nn.Linear(4, 1)
h = trunk(torch.randn(5, 3)).tanh()
first, second = left(h).square().mean(), right(h).square().mean()
first.backward()  # <- cause
second.backward()

# fix: ('add the losses', 'first.backward()\nsecond.', '(first + second).')
