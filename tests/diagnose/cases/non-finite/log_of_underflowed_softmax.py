"""The loss is an ordinary number, but the gradients are NaN when the logits are far apart."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

out = nn.Linear(4, 6)
state = 3 * torch.randn(5, 4)
wanted = out(state).topk(2).indices[:, 0]
wanted[0] = out(state)[0].topk(2).indices[1]
logp = (out(state) / 0.01).softmax(1).log()  # <- cause
loss = F.nll_loss(logp, wanted)
loss.backward()

# fix: ('log_softmax', 'softmax(1).log()', 'log_softmax(1)')
# fix: ('clamp_min(1e-12)', '.log()', '.clamp_min(1e-12).log()')
