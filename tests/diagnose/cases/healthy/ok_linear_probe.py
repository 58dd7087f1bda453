"""A head is trained on the features of a backbone that runs in eval mode under no_grad."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
backbone, head = nn.Sequential(nn.Linear(6, 8), nn.ReLU()).eval(), nn.Linear(8, 3)
with torch.no_grad():
    features = backbone(torch.randn(10, 6))
F.cross_entropy(head(features), torch.randint(3, (10,))).backward()
