"""A snapshot and an averaged copy of the model lie beside it, and are only evaluated."""
# expect: healthy
import copy
import torch
import torch.nn as nn
torch.manual_seed(0)

net = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 1))
optimizer, average = torch.optim.Adam(net.parameters()), torch.optim.swa_utils.AveragedModel(net)
for _ in range(3):
    optimizer.zero_grad()
    net(torch.randn(8, 3)).square().mean().backward()
    optimizer.step()
    average.update_parameters(net)
    best = copy.deepcopy(net)
test_loss = best(torch.randn(8, 3)).square().mean().item()
average_loss = average(torch.randn(8, 3)).square().mean()
