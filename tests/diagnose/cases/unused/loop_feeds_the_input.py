"""Each layer is applied to the input, so only the last one counts."""
# expect: unused
import torch
import torch.nn as nn

torch.manual_seed(0)
layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
x = torch.randn(5, 4)
for layer in layers:
    h = layer(x).relu()  # <- cause
print(int(h.argmax()))
h.square().mean().backward()
