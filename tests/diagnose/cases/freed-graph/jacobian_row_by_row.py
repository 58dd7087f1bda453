"""Each row of a Jacobian needs the same graph."""
# expect: freed-graph
import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(3, requires_grad=True)
y = nn.Linear(3, 3)(x).tanh()
rows = []
for i in range(3):
    x.grad = None
    y[i].backward()  # <- cause
    rows.append(x.grad)

# fix: ('retain_graph=True', 'backward()', 'backward(retain_graph=True)')
