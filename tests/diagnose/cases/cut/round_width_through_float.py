"""A width that starts as a round number goes through `float`."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
width, head = nn.Parameter(torch.tensor(2.0)), nn.Linear(5, 1)
sigma = float(width)  # <- cause
kernel = torch.exp(-torch.arange(-2.0, 3) ** 2 / (2 * sigma**2))
head(kernel).sum().backward()

# fix: ('Keep it a tensor', 'float(width)', 'width')
