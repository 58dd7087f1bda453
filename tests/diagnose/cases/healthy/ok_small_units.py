"""A fit in SI units has gradients near 1e-15, all of them right."""
# expect: healthy
import torch
torch.manual_seed(0)

capacitance = torch.tensor(2e-9, dtype=torch.float64, requires_grad=True)
volts = torch.linspace(0, 1e-3, 9, dtype=torch.float64)
(capacitance * volts - 3e-9 * volts).square().mean().backward()
