"""Probabilities are cast and clamped on their way into cross-entropy."""
# expect: loss
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Linear(6, 5)
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    with torch.autocast("cpu"):
        probs = model(torch.randn(8, 6)).softmax(-1)  # <- cause
    loss = F.cross_entropy(probs.float().clamp(1e-7, 1 - 1e-7), torch.randint(5, (8,)))  # <- also
    opt.zero_grad()
    loss.backward()
    opt.step()
