"""A teacher that runs under no_grad and follows the student as a moving average."""
# expect: healthy
import copy

import torch
import torch.nn as nn

torch.manual_seed(0)
student = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 4))
teacher = copy.deepcopy(student)
x = torch.randn(10, 6)
with torch.no_grad():
    target = teacher(x + 0.1 * torch.randn_like(x)).softmax(-1)
loss = (target * (target.log() - student(x).log_softmax(-1))).sum(-1).mean()
loss.backward()
with torch.no_grad():
    for mine, theirs in zip(teacher.parameters(), student.parameters()):
        mine.lerp_(theirs, 0.01)
