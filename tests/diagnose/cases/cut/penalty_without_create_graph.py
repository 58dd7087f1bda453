"""The strength of a penalty on gradients makes no difference to training."""
# expect: cut
import torch
import torch.nn as nn
torch.manual_seed(0)


def slope_penalty(critic, real, fake):
    mix = torch.rand(len(real), 1)
    probe = torch.lerp(real, fake, mix).detach().requires_grad_()
    score = critic(probe)
    (slope,) = torch.autograd.grad(score.sum(), probe, retain_graph=True)  # <- cause
    return (slope.norm(dim=1) - 1).square().mean()


critic = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1, bias=False))
real, fake = torch.randn(20, 4) + 1, torch.randn(20, 4)
distance = critic(fake).mean() - critic(real).mean()
penalty = slope_penalty(critic, real, fake)
report = (distance.item(), penalty.item())
loss = distance + 5 * penalty
loss.backward()

# fix: ('create_graph=True', 'retain_graph', 'create_graph')
