"""The hidden state and the weights both carry values over from steps that are no longer kept."""
# expect: healthy
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
rnn, head, hidden = nn.GRU(4, 4), nn.Linear(4, 9), torch.zeros(1, 4)
weights = [*rnn.parameters(), *head.parameters()]
for _ in range(5):
    rnn.zero_grad()
    head.zero_grad()
    out, hidden = rnn(torch.randn(9, 4), hidden.detach())
    F.nll_loss(F.log_softmax(head(out), dim=1), torch.arange(9)).backward()
    nn.utils.clip_grad_norm_(weights, 0.25)
    for weight in weights:
        weight.data.add_(weight.grad, alpha=-0.1)
