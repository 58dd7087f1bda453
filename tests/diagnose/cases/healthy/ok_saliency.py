"""The gradient of one logit with respect to the input, and a forward pass without a loss."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))
x = torch.randn(1, 6, requires_grad=True)
logits = net(x)
(saliency,) = torch.autograd.grad(logits[0, logits.argmax().item()], x)

# verdict: inconclusive
