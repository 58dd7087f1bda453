"""A learnable window length keeps a grad of None."""
# expect: cut
import torch
torch.manual_seed(0)

length = torch.tensor(5.3, requires_grad=True)
gain = torch.ones(12, requires_grad=True)
signal = torch.randn(12)
count = int(length)  # <- cause
loss = ((gain * signal)[:count].sum() - 2).square()
loss.backward()
