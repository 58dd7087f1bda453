"""All but the last layer of a model are reused."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
pretrained = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 10))
features = nn.Sequential(*list(pretrained.children())[:-1])
head = nn.Linear(8, 2)
opt = torch.optim.Adam([*features.parameters(), *head.parameters()])
F.cross_entropy(head(features(torch.randn(6, 4))), torch.randint(2, (6,))).backward()
opt.step()
