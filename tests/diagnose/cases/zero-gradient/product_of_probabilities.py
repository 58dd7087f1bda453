"""A long product underflows."""
# expect: zero-gradient
import torch

torch.manual_seed(0)
logit = torch.zeros(400, requires_grad=True)
likelihood = logit.sigmoid().prod()  # <- cause
(-likelihood).backward()

# reason: `prod` underflows
# fix: ('logarithms', '.prod()', '.log().sum()')
