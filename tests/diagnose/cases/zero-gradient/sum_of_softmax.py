"""The loss is the mean of probabilities."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(4, 3)
probabilities = net(torch.randn(5, 4)).softmax(1)  # <- also
probabilities.mean().backward()  # <- cause
