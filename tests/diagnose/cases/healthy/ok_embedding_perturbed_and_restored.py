"""Adversarial training moves the embedding for a second pass, and both gradients count."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
emb, head = nn.Embedding(20, 8), nn.Linear(8, 2)
opt = torch.optim.AdamW([*emb.parameters(), *head.parameters()])
for _ in range(6):
    x, y = torch.randint(20, (8, 3)), torch.randint(2, (8,))
    F.cross_entropy(head(emb(x).mean(1)), y).backward()
    backup = emb.weight.data.clone()
    emb.weight.data.add_(emb.weight.grad / emb.weight.grad.norm())
    F.cross_entropy(head(emb(x).mean(1)), y).backward()
    emb.weight.data = backup
    opt.step()
    opt.zero_grad()
