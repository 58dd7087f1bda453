"""Every pair of scores is compared, under a mask of the labels."""
# expect: healthy
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 1, bias=False)


def ranking_loss():
    score, grade = net(torch.randn(8, 4)), torch.rand(8)
    return (F.softplus(score.squeeze(1) - score) * (grade[:, None] > grade)).mean()


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = ranking_loss()
    opt.zero_grad()
    loss.backward()
    opt.step()
