"""A variance that is learned directly steps below zero after some updates."""
# expect: non-finite
import torch
torch.manual_seed(0)

variance = torch.tensor(1.0, requires_grad=True)
optimizer = torch.optim.SGD([variance], lr=0.3)
residuals = 0.05 * torch.randn(20)
for _ in range(12):
    optimizer.zero_grad()
    loss = (residuals.square() / (2 * variance) + variance.sqrt().log()).mean()  # <- cause
    loss.backward()
    optimizer.step()  # <- also
