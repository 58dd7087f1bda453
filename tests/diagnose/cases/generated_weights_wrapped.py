"""A hypernetwork's output is wrapped as a parameter."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
hyper, main = nn.Linear(2, 12), nn.Linear(4, 3)
main.weight = nn.Parameter(hyper(torch.randn(2)).view(3, 4))  # <- cause
main(torch.randn(5, 4)).square().mean().backward()
