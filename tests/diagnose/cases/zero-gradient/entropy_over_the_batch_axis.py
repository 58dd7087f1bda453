"""The entropy bonus takes its softmax over a batch of one."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Linear(6, 4)
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    logits = model(torch.randn(1, 6))
    p = logits.softmax(0)  # <- cause
    entropy = -(p * p.log()).sum()  # <- also
    loss = F.cross_entropy(logits, torch.tensor([1])) - 0.01 * entropy
    opt.zero_grad()
    loss.backward()
    opt.step()

# reason: dimension of size 1
