"""Hand-written descent has a grad on the first step and None on the second."""
# expect: non-leaf
import torch
torch.manual_seed(0)

position = torch.tensor([2.0, -1.0], requires_grad=True)
for _ in range(3):
    loss = (position - 0.5).square().sum()
    loss.backward()
    position = position - 0.1 * position.grad  # <- cause
