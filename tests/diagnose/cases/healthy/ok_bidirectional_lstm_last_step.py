"""Only the last time step of a bidirectional LSTM is used."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
lstm, head = nn.LSTM(3, 4, num_layers=2, batch_first=True, bidirectional=True), nn.Linear(8, 2)
lengths = torch.tensor([5, 3, 2])
packed = nn.utils.rnn.pack_padded_sequence(torch.randn(3, 5, 3), lengths, batch_first=True)
_, (hidden, _) = lstm(packed)
F.cross_entropy(head(torch.cat([hidden[-2], hidden[-1]], 1)), torch.tensor([0, 1, 0])).backward()
