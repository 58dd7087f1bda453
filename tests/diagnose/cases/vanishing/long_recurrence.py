"""An encoder's gradient fades through a long plain RNN."""
# expect: vanishing
import torch
import torch.nn as nn

torch.manual_seed(0)
encoder, rnn = nn.Linear(3, 8), nn.RNN(2, 8)
out, _ = rnn(torch.randn(60, 4, 2), encoder(torch.randn(1, 4, 3)))  # <- cause
out[-1].square().mean().backward()
