"""A sigmoid times 30 bounds the scores, which are no probabilities."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Linear(6, 5)
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    loss = F.cross_entropy(30 * torch.sigmoid(model(torch.randn(8, 6)) / 7.5), torch.randint(5, (8,)))
    opt.zero_grad()
    loss.backward()
    opt.step()
