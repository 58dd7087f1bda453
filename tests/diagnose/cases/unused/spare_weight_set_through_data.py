"""A weight is initialised through `.data`, and never used."""
# expect: unused
import torch
import torch.nn as nn

torch.manual_seed(0)
main = nn.Linear(4, 1)
spare = nn.Parameter(torch.empty(4, 4))  # <- cause
spare.data.normal_()  # <- also
main(torch.randn(8, 4)).square().mean().backward()

# reason: never uses `spare`
