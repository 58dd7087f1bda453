"""The ratio of two gradient norms weighs the second loss."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
decoder, judge = nn.Linear(3, 4), nn.Linear(4, 1).requires_grad_(False)
out = decoder(torch.randn(5, 3))
reconstruction, adversarial = out.abs().mean(), -judge(out).mean()
first = torch.autograd.grad(reconstruction, decoder.weight, retain_graph=True)[0]
second = torch.autograd.grad(adversarial, decoder.weight, retain_graph=True)[0]
weight = (first.norm() / (second.norm() + 1e-4)).clamp(0, 1e4).detach()
(reconstruction + weight * adversarial).backward()
