"""The encoder trains copies of the layer that it is given."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
encoder = nn.TransformerEncoder(layer, 2)
loss = encoder(torch.randn(2, 3, 8))[..., 0].square().mean()
loss.backward()
