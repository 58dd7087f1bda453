"""Only the critic's step of a Wasserstein GAN with a gradient penalty."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
maker = nn.Linear(3, 4)
critic = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
g_opt, d_opt = torch.optim.Adam(maker.parameters()), torch.optim.Adam(critic.parameters())
real, fake, share = torch.randn(8, 4), maker(torch.randn(8, 3)).detach(), torch.rand(8, 1)
mix = (share * real + (1 - share) * fake).requires_grad_()
(slope,) = torch.autograd.grad(critic(mix).sum(), mix, create_graph=True)
loss = critic(fake).mean() - critic(real).mean() + 10 * (slope.norm(dim=1) - 1).square().mean()
loss.backward()
d_opt.step()

# verdict: inconclusive
