"""A teacher copied from the student is updated by averaging, not by gradients."""
# expect: healthy
import copy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

student = nn.Sequential(nn.Linear(5, 8), nn.GELU(), nn.Linear(8, 4))
teacher = copy.deepcopy(student)
optimizer = torch.optim.SGD(student.parameters(), lr=0.1)
for _ in range(3):
    x = torch.randn(10, 5)
    with torch.no_grad():
        target = teacher(x + 0.1 * torch.randn_like(x))
    loss = F.mse_loss(student(x), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    for mine, theirs in zip(teacher.parameters(), student.parameters()):
        mine.data.lerp_(theirs.data, 0.01)
