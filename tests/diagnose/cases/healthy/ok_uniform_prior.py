"""A uniform prior adds the logarithm of a comparison to the log-density."""
# expect: healthy
import torch

torch.manual_seed(0)
mean = torch.tensor(0.5, requires_grad=True)
prior = torch.distributions.Uniform(-3.0, 3.0).log_prob(mean)
likelihood = torch.distributions.Normal(mean, 1.0).log_prob(torch.randn(8)).sum()
(-(prior + likelihood)).backward()
