"""Both sides of the divergence are log-probabilities."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
student, teacher = nn.Linear(4, 3)(torch.randn(5, 4)), torch.randn(5, 3)
loss = F.kl_div(student.log_softmax(1), teacher.log_softmax(1), reduction="batchmean")  # <- cause
loss.backward()

# fix: ('log_target=True', 'reduction=', 'log_target=True, reduction=')
