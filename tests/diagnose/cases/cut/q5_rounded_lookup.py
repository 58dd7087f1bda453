"""A loss that looks a table up at predicted positions cannot be backpropagated."""
# expect: cut
import torch

torch.manual_seed(0)
table = torch.rand(20, 20)
positions = (19 * torch.rand(30, 2)).requires_grad_()
snapped = positions.round()
cells = snapped.long()  # <- cause
loss = table[cells[:, 0], cells[:, 1]].max()
loss.backward()

# reason: `round` before it is flat as well
