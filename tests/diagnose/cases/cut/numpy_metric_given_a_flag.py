"""A metric from numpy is wrapped as a tensor that requires a gradient."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 1)
guess = net(torch.randn(8, 4)).detach().numpy()  # <- cause
error = float((guess**2).mean())
torch.tensor(error, requires_grad=True).backward()
