"""An encoder and decoder with causal and padding masks."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net, embed, head = nn.Transformer(8, 2, 1, 1, 16, batch_first=True), nn.Embedding(9, 8, padding_idx=0), nn.Linear(8, 9)
source, target = torch.tensor([[3, 4, 5, 0], [2, 6, 0, 0]]), torch.tensor([[1, 4, 2, 0], [1, 7, 8, 2]])
causal = torch.triu(torch.ones(3, 3, dtype=torch.bool), 1)
out = net(embed(source), embed(target[:, :-1]), tgt_mask=causal, src_key_padding_mask=source == 0, memory_key_padding_mask=source == 0)
F.cross_entropy(head(out).flatten(0, 1), target[:, 1:].flatten(), ignore_index=0, label_smoothing=0.1).backward()
