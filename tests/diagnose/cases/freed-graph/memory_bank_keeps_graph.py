"""A queue of old embeddings still holds their graphs."""
# expect: freed-graph
import torch
import torch.nn as nn

torch.manual_seed(0)
net, bank = nn.Linear(3, 4), [torch.randn(5, 4)]
for _ in range(3):
    z = net(torch.randn(5, 3)).tanh()
    loss = (z @ torch.cat(bank).T).logsumexp(1).mean()  # <- also
    bank.append(z)  # <- cause
    loss.backward()
