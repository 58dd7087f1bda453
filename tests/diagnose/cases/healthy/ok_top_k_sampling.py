"""Generation masks scores with minus infinity, and checks them."""
# expect: healthy
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 6)
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = F.cross_entropy(net(torch.randn(5, 4)), torch.randint(6, (5,)))
    opt.zero_grad()
    loss.backward()
    opt.step()
scores = net(torch.randn(1, 4))
scores = scores.masked_fill(scores < scores.topk(2).values[:, -1:], float("-inf"))
assert not scores.isnan().any()
torch.distributions.Categorical(logits=scores).sample()
