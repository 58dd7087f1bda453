"""A variance is trained without a constraint and turns negative."""
# expect: non-finite
import torch

torch.manual_seed(0)
variance = torch.tensor(0.3, requires_grad=True)
opt = torch.optim.SGD([variance], lr=0.05)
for _ in range(8):
    opt.zero_grad()
    loss = variance.log() + 1e-4 / variance  # <- cause
    loss.backward()
    opt.step()

# fix: ('F.softplus', 'variance.log() + 1e-4 / variance', 'torch.nn.functional.softplus(variance).log() + 1e-4 / torch.nn.functional.softplus(variance)')
