"""The student's side of a distillation term is detached."""
# expect: cut
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net, teacher = nn.Linear(4, 3), nn.Linear(4, 3).requires_grad_(False)


def objective():
    x = torch.randn(8, 4)
    scores = net(x)
    soft = F.kl_div(scores.detach().log_softmax(1), teacher(x).softmax(1), reduction="batchmean")  # <- cause
    loss = 0.5 * F.cross_entropy(scores, torch.randint(3, (8,)))
    loss += 0.5 * soft
    return loss


opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = objective()
    opt.zero_grad()
    loss.backward()
    opt.step()
