"""One sequence is all padding, and attention returns NaN."""
# expect: non-finite
import torch
import torch.nn as nn
torch.manual_seed(0)

attention = nn.MultiheadAttention(4, 2, batch_first=True)
x = torch.randn(2, 3, 4)
padding = torch.tensor([[False, False, True], [True, True, True]])  # <- also
out, weights = attention(x, x, x, key_padding_mask=padding)  # <- cause
loss = out[0].square().mean()
loss.backward()

# reason: `multi_head_attention_forward` makes NaN
# fix: ('one position unmasked', '[True, True,', '[False, True,')
