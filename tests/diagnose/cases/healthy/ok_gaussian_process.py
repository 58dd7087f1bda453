"""Hyperparameters are fitted by the marginal likelihood."""
# expect: healthy
import math
import torch
import torch.nn.functional as F

torch.manual_seed(0)
x = torch.linspace(0, 1, 12, dtype=torch.float64)[:, None]
y = torch.sin(6 * x)
raw = torch.zeros(3, dtype=torch.float64, requires_grad=True)
length, scale, noise = F.softplus(raw)
kernel = scale * torch.exp(-0.5 * torch.cdist(x / length, x / length) ** 2) + noise * torch.eye(12)
factor = torch.linalg.cholesky(kernel)
loss = 0.5 * (y.T @ torch.cholesky_solve(y, factor)).squeeze() + factor.diagonal().log().sum() + 6 * math.log(2 * math.pi)
loss.backward()
