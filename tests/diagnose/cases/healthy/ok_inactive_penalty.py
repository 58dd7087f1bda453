"""A bound that is respected adds nothing, and a weight is rounded with a straight-through step."""
# expect: healthy
import torch
import torch.nn.functional as F

torch.manual_seed(0)
w = torch.randn(4, 2, requires_grad=True)
rounded = (w * 4).round().detach() / 4 - w.detach() + w
out = torch.randn(8, 4) @ rounded
loss = out.square().mean() + F.relu(w.abs() - 50).sum()
loss.backward()
