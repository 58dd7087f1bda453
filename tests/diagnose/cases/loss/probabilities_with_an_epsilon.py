"""An epsilon is added to probabilities that cross-entropy takes as scores."""
# expect: loss
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Linear(6, 5)
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    probs = F.softmax(model(torch.randn(8, 6)), -1) + 1e-8  # <- cause
    loss = F.cross_entropy(probs, torch.randint(5, (8,)))  # <- also
    opt.zero_grad()
    loss.backward()
    opt.step()
