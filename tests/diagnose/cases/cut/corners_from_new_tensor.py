"""Box corners are assembled with new_tensor, and the regressor stops learning."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

regressor, classifier = nn.Linear(5, 4), nn.Linear(5, 3)
x = torch.randn(5)
cx, cy, w, h = regressor(x)
corners = x.new_tensor([cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2])  # <- cause
loss = F.l1_loss(corners, torch.tensor([0.0, 0, 1, 1])) + classifier(x).logsumexp(0)
loss.backward()
