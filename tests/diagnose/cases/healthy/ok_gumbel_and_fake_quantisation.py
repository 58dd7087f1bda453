"""Hard samples and quantised weights both have built-in surrogate gradients."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

chooser, weight = nn.Linear(4, 5), nn.Parameter(0.3 * torch.randn(5, 2))
choice = F.gumbel_softmax(chooser(torch.randn(10, 4)), hard=True)
step = weight.detach().abs().max().item() / 127
coarse = torch.fake_quantize_per_tensor_affine(weight, step, 0, -128, 127)
F.mse_loss(choice @ coarse, torch.randn(10, 2)).backward()
