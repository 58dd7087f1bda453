"""A queue of negatives is refreshed inside forward."""
# expect: in-place
import torch
import torch.nn as nn
torch.manual_seed(0)


class Contrast(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(5, 4)
        self.register_buffer("queue", torch.randn(4, 16))

    @torch.no_grad()
    def enqueue(self, keys):
        self.queue[:, : len(keys)] = keys.T  # <- cause

    def forward(self, x):
        q = self.encode(x)
        logits = q @ self.queue
        self.enqueue(q)
        return logits


loss = Contrast()(torch.randn(4, 5)).logsumexp(1).mean()
loss.backward()

# reason: overwrites `model.queue`
# fix: ('read a `.clone()`', '@ self.queue', '@ self.queue.clone()')
