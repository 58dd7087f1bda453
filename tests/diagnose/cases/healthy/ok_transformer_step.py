"""A step of an encoder and decoder with masks, dropout and clipping."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
embed, head = nn.Embedding(20, 16, padding_idx=0), nn.Linear(16, 20)
net = nn.Transformer(16, 2, 2, 2, 32, batch_first=True)
params = [*embed.parameters(), *net.parameters(), *head.parameters()]
opt = torch.optim.AdamW(params)
ids = torch.randint(1, 20, (4, 7))
ids[0, 5:] = 0
mask = nn.Transformer.generate_square_subsequent_mask(7)
out = head(net(embed(ids), embed(ids), tgt_mask=mask, src_key_padding_mask=ids == 0))
loss = F.cross_entropy(out.flatten(0, 1), ids.flatten(), ignore_index=0)
loss.backward()
nn.utils.clip_grad_norm_(params, 1.0)
opt.step()
