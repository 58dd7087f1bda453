"""The loop leaves at the first NaN loss, so no backward ever meets it."""
# expect: non-finite
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(4, 3)
optimizer = torch.optim.Adam(net.parameters(), lr=0.6)
batches = torch.randn(200, 16, 4) * 3
for step, batch in enumerate(batches):
    probs = net(batch).softmax(1)  # <- also
    loss = -(F.one_hot(batch[:, :3].argmax(1), 3) * probs.log()).sum(1).mean()  # <- cause
    if torch.isnan(loss):
        print("NaN at", step)
        break
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# reason: without a backward pass
# fix: ('clamp_min(1e-12)', 'probs.log()', 'probs.clamp_min(1e-12).log()')
