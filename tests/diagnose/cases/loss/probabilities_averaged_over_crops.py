"""The mean of several crops' probabilities goes into cross-entropy."""
# expect: loss
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Linear(6, 5)
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    probs = model(torch.randn(8, 3, 6)).softmax(-1).mean(1)  # <- cause
    loss = F.cross_entropy(probs, torch.randint(5, (8,)))  # <- also
    opt.zero_grad()
    loss.backward()
    opt.step()

# fix: ('Remove `softmax`', '.softmax(-1)', '')
