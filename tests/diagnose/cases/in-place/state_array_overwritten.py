"""A trajectory is written into the array that it is read from."""
# expect: in-place
import torch

torch.manual_seed(0)
rate = torch.tensor(0.5, requires_grad=True)
state = torch.ones(6)
for i in range(5):
    state[i + 1] = rate * state[i]  # <- cause
state[-1].backward()

# fix: ('.clone()', '* state[i]', '* state[i].clone()')
