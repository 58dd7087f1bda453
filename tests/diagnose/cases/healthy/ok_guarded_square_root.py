"""Both sides of a where are kept finite, and a mask of -inf feeds a softmax."""
# expect: healthy
import torch

torch.manual_seed(0)
x = torch.tensor([0.0, 1.0, 4.0], requires_grad=True)
root = torch.where(x > 0, torch.where(x > 0, x, 1.0).sqrt(), 0.0)
weights = root.masked_fill(x == 0, float("-inf")).softmax(0)
(weights * torch.arange(3)).sum().backward()
