"""One derivative of an equation is a constant, while the others train the network."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
x, t = torch.rand(32, 1, requires_grad=True), torch.rand(32, 1, requires_grad=True)
u = net(torch.cat([x, t], 1))
(u_t,) = torch.autograd.grad(u.sum(), t, create_graph=True)
(u_x,) = torch.autograd.grad(u.sum(), x, create_graph=True)
(u_xx,) = torch.autograd.grad(u_x.sum(), x, retain_graph=True)  # <- cause
(u_t + u * u_x - 0.01 * u_xx).square().mean().backward()

# fix: ('create_graph=True', 'retain_graph', 'create_graph')
