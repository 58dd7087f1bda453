"""A class that is absent from the batch turns the loss into NaN."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

embed = nn.Linear(5, 3)
labels = torch.tensor([0, 0, 2, 2, 0, 2])
z = embed(torch.randn(6, 5))
members = F.one_hot(labels, 3).float()
centres = members.T @ z / members.sum(0)[:, None]  # <- cause
loss = F.cross_entropy(-torch.cdist(z, centres), labels)
loss.backward()
