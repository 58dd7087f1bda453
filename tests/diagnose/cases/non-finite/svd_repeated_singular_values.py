"""Projecting a matrix onto a rotation gives NaN gradients at the identity start."""
# expect: non-finite
import torch
import torch.nn.functional as F
torch.manual_seed(0)

frame = torch.eye(3, requires_grad=True)  # <- cause
left, _, right = torch.linalg.svd(frame)  # <- also
rotation = left @ right
cloud, aligned = torch.randn(12, 3), torch.randn(12, 3)
loss = F.mse_loss(cloud @ rotation, aligned)
loss.backward()

# fix: ('distinct', 'torch.eye(3, ', 'torch.randn(3, 3, ')
