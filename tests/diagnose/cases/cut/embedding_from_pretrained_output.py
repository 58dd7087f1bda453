"""Node features from an encoder become an embedding table, and the encoder is not trained."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

encoder, score = nn.Linear(6, 4), nn.Bilinear(4, 4, 1)
features = encoder(torch.randn(10, 6))
table = nn.Embedding.from_pretrained(features, freeze=False)  # <- cause
left, right = torch.randint(10, (2, 12))
loss = F.softplus(-score(table(left), table(right))).mean()
loss.backward()

# fix: ('F.embedding', 'nn.Embedding.from_pretrained(features, freeze=False)', 'lambda ids: F.embedding(ids, features)')
