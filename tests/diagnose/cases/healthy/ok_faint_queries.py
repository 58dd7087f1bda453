"""Small initial weights leave the queries a gradient a millionth of the trunk's."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
embed, q, k, v, o, head = (nn.Linear(16, 16) for _ in range(6))
for layer in (q, k, v, o, head):
    nn.init.normal_(layer.weight, std=0.01)
h = F.layer_norm(embed(torch.randn(2, 6, 16)), (16,))
h = h + o((q(h) @ k(h).mT / 4).softmax(-1) @ v(h))
F.cross_entropy(head(h.mean(1)), torch.tensor([0, 1])).backward()
