"""The coarse weights choose where the fine network is sampled."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
coarse, fine = (nn.Sequential(nn.Linear(1, 8), nn.ReLU(), nn.Linear(8, 2)) for _ in range(2))
def render(net, z):
    colour, density = net(z[..., None]).unbind(-1)
    gaps = torch.cat([z.diff(dim=-1), torch.full_like(z[:, :1], 1e10)], -1)
    alpha = 1 - torch.exp(-F.softplus(density) * gaps)
    weights = alpha * torch.cumprod(torch.cat([torch.ones_like(z[:, :1]), 1 - alpha + 1e-10], -1), -1)[:, :-1]
    return (weights * colour.sigmoid()).sum(-1), weights
z, target = torch.linspace(2, 6, 8).expand(4, 8), torch.rand(4)
first, weights = render(coarse, z)
cdf = (weights / weights.sum(-1, keepdim=True)).cumsum(-1)
extra = z.gather(1, torch.searchsorted(cdf, torch.rand(4, 4)).clamp(max=7)).detach()
second, _ = render(fine, torch.cat([z, extra + 0.1], -1).sort(-1).values)
(F.mse_loss(first, target) + F.mse_loss(second, target)).backward()
