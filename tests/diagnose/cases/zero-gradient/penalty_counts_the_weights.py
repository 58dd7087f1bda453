"""The sparsity term is a count, which has no gradient."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 1))
opt = torch.optim.Adam(model.parameters())
for _ in range(3):
    task = F.mse_loss(model(torch.randn(8, 6)), torch.randn(8, 1))
    sparse = torch.linalg.vector_norm(model[0].weight, ord=0)  # <- cause
    loss = task + 1e-3 * sparse
    opt.zero_grad()
    loss.backward()
    opt.step()

# reason: trains nothing
