"""A NaN feature makes torch refuse a distribution's logits, before any backward."""
# expect: non-finite
import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Linear(4, 3)
optimizer = torch.optim.SGD(policy.parameters(), lr=0.01)
prices = torch.rand(20, 8, 4) + 0.5
prices[12, 3, 1] = -1.0
for batch in prices:
    features = batch.log()  # <- cause
    choice = torch.distributions.Categorical(logits=policy(features))
    loss = -choice.log_prob(choice.sample()).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

# reason: the code stops on it
