"""A map of probabilities is upsampled, and goes into cross-entropy."""
# expect: loss
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Conv2d(3, 4, 3, padding=1)
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    probs = model(torch.randn(2, 3, 4, 4)).softmax(1)  # <- cause
    loss = F.cross_entropy(F.interpolate(probs, scale_factor=2, mode="bilinear"), torch.randint(4, (2, 8, 8)))  # <- also
    opt.zero_grad()
    loss.backward()
    opt.step()
