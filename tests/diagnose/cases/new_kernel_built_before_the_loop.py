"""A kernel matrix is computed once from a learnable width, and the second step raises."""
# expect: freed-graph
import torch
torch.manual_seed(0)

width = torch.tensor(0.7, requires_grad=True)
grid = torch.linspace(0, 1, 6)
kernel = torch.exp(-(grid[:, None] - grid).square() / width)  # <- cause
for _ in range(3):
    x = torch.randn(6)
    loss = (kernel @ x - x).square().mean()
    loss.backward()  # <- also
