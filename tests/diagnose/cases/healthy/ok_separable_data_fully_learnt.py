"""A hinge loss reaches zero once the data is separated."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
x = torch.tensor([[2.0, 1.0], [-2.0, -1.0], [1.5, 2.0], [-1.0, -2.0]])
y = torch.tensor([1.0, -1.0, 1.0, -1.0])
svm = nn.Linear(2, 1)
opt = torch.optim.SGD(svm.parameters(), lr=0.2)
for _ in range(30):
    opt.zero_grad()
    loss = (1 - y * svm(x).squeeze()).clamp(min=0).mean()
    loss.backward()
    opt.step()
