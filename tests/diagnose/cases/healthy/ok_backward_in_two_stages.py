"""The graph is cut on purpose, and the gradient is handed across by hand."""
# expect: healthy
import torch
import torch.nn as nn
torch.manual_seed(0)

front, back = nn.Linear(4, 6), nn.Linear(6, 1)
h = front(torch.randn(5, 4)).tanh()
handed = h.detach().requires_grad_()
back(handed).square().mean().backward()
h.backward(handed.grad)
