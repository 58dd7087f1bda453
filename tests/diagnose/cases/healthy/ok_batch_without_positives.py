"""One batch of a detector has no boxes to regress."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
body, classes, boxes = nn.Linear(4, 6), nn.Linear(6, 2), nn.Linear(6, 4)
opt = torch.optim.SGD([*body.parameters(), *classes.parameters(), *boxes.parameters()], lr=0.1)
for labels in (torch.tensor([1, 0, 1]), torch.tensor([0, 0, 0]), torch.tensor([0, 1, 0])):
    h = body(torch.randn(3, 4)).tanh()
    positive = labels > 0
    regression = F.smooth_l1_loss(boxes(h)[positive], torch.ones(3, 4)[positive], reduction="sum")
    opt.zero_grad()
    (F.cross_entropy(classes(h), labels) + regression / labels.numel()).backward()
    opt.step()
