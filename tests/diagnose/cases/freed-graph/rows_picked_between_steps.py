"""The table is computed once, and each step trains on one of its rows."""
# expect: freed-graph
import torch

raw = torch.ones(3, 2, requires_grad=True)
opt = torch.optim.SGD([raw], lr=0.1)
table = raw.square()  # <- cause
for i in range(3):
    opt.zero_grad()
    table[i].sum().backward()
    opt.step()

# fix: ('anew in each step', 'table[i]', 'raw.square()[i]')
