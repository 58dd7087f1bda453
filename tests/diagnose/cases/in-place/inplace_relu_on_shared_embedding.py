"""Each of two losses works alone, but their sum raises an in-place error."""
# expect: in-place
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

embedder = nn.Linear(9, 5)
classifier = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(5, 3))  # <- cause
samples, labels = torch.randn(10, 9), torch.randint(3, (10,))
vectors = embedder(samples)
alike = (labels[:, None] == labels).float()
metric = F.binary_cross_entropy_with_logits(vectors @ vectors.T, alike)
loss = metric + F.cross_entropy(classifier(vectors), labels)
loss.backward()

# fix: ('inplace=False', 'inplace=True', 'inplace=False')
