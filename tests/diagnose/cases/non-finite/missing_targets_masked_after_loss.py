"""Missing labels are masked out and the loss is finite, but the weights get NaN gradients."""
# expect: non-finite
import torch
import torch.nn as nn
torch.manual_seed(0)

assay = nn.Linear(8, 3)
compounds, measured = torch.randn(10, 8), torch.randn(10, 3)
measured[[1, 6], [2, 0]] = float("nan")
known = measured.isfinite()
errors = (assay(compounds) - measured).square()  # <- cause
loss = errors[known].mean()
loss.backward()

# fix: ('out of its input', '- measured)', '- measured.nan_to_num())')
