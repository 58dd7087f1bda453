"""A hinge written with Python's max returns a number, and backward fails on the rewrapped total."""
# expect: cut
import torch
import torch.nn as nn
torch.manual_seed(0)

net = nn.Linear(3, 1)
good, bad = net(torch.randn(2, 4, 3)).squeeze(-1)
terms = [max(0.0, float(2 + b - g)) for g, b in zip(good, bad)]  # <- cause
loss = torch.as_tensor(terms).mean()  # <- also
loss.backward()
