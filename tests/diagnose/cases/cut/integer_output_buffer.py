"""Predictions are gathered in a tensor shaped like the labels, and backward raises."""
# expect: cut
import torch
import torch.nn as nn
torch.manual_seed(0)

model = nn.Linear(4, 1)
x, counts = torch.randn(5, 4), torch.randint(9, (5,))
guesses = torch.zeros_like(counts)  # <- also
for row in range(5):
    guesses[row] = 10 * model(x[row])[0]  # <- cause
loss = (guesses - counts).float().square().mean()
loss.backward()

# reason: into a tensor of
