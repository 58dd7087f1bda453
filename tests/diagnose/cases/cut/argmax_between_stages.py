"""The second half of a two-stage model trains while the first half has no gradients at all."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class SignalGame(nn.Module):
    def __init__(self, vocab=6):
        super().__init__()
        self.vocab = vocab
        self.speaker = nn.Linear(10, vocab)
        self.listener = nn.Sequential(nn.Linear(vocab, 14), nn.Tanh(), nn.Linear(14, 3))
        self.confidence = []

    def forward(self, scene):
        scores = self.speaker(scene)
        self.confidence.append(scores.softmax(-1).amax(-1).mean().item())
        symbol = F.one_hot(scores.max(-1).indices, self.vocab).float()  # <- cause
        return self.listener(symbol)


game = SignalGame()
scenes, answers = torch.randn(16, 10), torch.randint(3, (16,))
guess = game(scenes)
accuracy = (guess.argmax(1) == answers).float().mean().item()
loss = F.cross_entropy(guess, answers)
loss.backward()

# fix: ('gumbel_softmax(scores, hard=True)', 'F.one_hot(scores.max(-1).indices, self.vocab).float()', 'F.gumbel_softmax(scores, hard=True)')
