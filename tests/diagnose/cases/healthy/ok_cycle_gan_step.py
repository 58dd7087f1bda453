"""Generators and critics take turns, with the critics frozen for one."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
g, f, dx, dy = (nn.Sequential(nn.Linear(3, 6), nn.LeakyReLU(0.2), nn.Linear(6, n)) for n in (3, 3, 1, 1))
opt_g = torch.optim.Adam([*g.parameters(), *f.parameters()])
opt_d = torch.optim.Adam([*dx.parameters(), *dy.parameters()])
def set_trainable(nets, flag):
    for net in nets:
        for p in net.parameters():
            p.requires_grad = flag
def critic_step(net, real, fake):
    (0.5 * ((net(real) - 1).square().mean() + net(fake.detach()).square().mean())).backward()
x, y = torch.randn(4, 3), torch.randn(4, 3)
fake_y, fake_x = g(x), f(y)
set_trainable([dx, dy], False)
loss = (dy(fake_y) - 1).square().mean() + (dx(fake_x) - 1).square().mean()
(loss + 10 * F.l1_loss(f(fake_y), x) + 10 * F.l1_loss(g(fake_x), y)).backward()
opt_g.step()
set_trainable([dx, dy], True)
critic_step(dx, x, fake_x)
critic_step(dy, y, fake_y)
opt_d.step()
