"""A character classifier with a linear recurrence diverges on long strings."""
# expect: exploding
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Reader(nn.Module):
    def __init__(self, letters, width, classes):
        super().__init__()
        self.width = width
        self.carry = nn.Linear(letters + width, width)
        self.answer = nn.Linear(letters + width, classes)

    def forward(self, text):
        state = torch.zeros(1, self.width)
        for letter in text:
            both = torch.cat([letter.unsqueeze(0), state], 1)
            state = self.carry(both)  # <- cause
        return self.answer(both).log_softmax(1)


def train_one(text, label):
    loss = F.nll_loss(reader(text), label)
    opt.zero_grad()
    loss.backward()  # <- also
    opt.step()  # <- also
    return loss.item()


reader = Reader(5, 12, 3)
opt = torch.optim.SGD(reader.parameters(), lr=0.3)
history = []
for step in range(40):
    ids = torch.randint(5, (20,))
    history.append(train_one(F.one_hot(ids, 5).float(), ids[-3:-2] % 3))
print([float(f"{v:.3g}") for v in history])

# reason: Training diverges
# fix: ('clip_grad_norm_', '    opt.step()', '    nn.utils.clip_grad_norm_(reader.parameters(), 0.25)\n    opt.step()')
