"""The probabilities of the unpadded tokens go into cross-entropy."""
# expect: loss
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Linear(4, 5)
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    probs = model(torch.randn(2, 6, 4)).softmax(-1)  # <- cause
    keep = torch.arange(12) % 3 > 0
    loss = F.cross_entropy(probs.reshape(-1, 5).index_select(0, keep.nonzero()[:, 0]), torch.randint(5, (8,)))  # <- also
    opt.zero_grad()
    loss.backward()
    opt.step()
