"""A cell of your own between ordinary PyTorch layers, trained with `torch.optim`.

The network learns to say what its input was three steps ago. With `--compile`, it runs under `torch.compile`.
"""

import sys

import torch

import symgrad as sg

DELAY = 3


class MinimalGatedUnit(sg.Model, dtype="float32"):
    D, H = sg.size(), sg.size()
    U, W, R, B = sg.param(2 * H, D), sg.param(H, H), sg.param(H, H), sg.param(2 * H)
    x = sg.series(D)
    h = sg.state(H)

    x_f, x_n = sg.split(U @ x + B, 2)
    f = sg.sigmoid(x_f + W @ h)
    h.next = h + f * (sg.tanh(x_n + R @ (f * h)) - h)
    y = sg.output(h.next)


class Cell(torch.nn.Module):
    def __init__(self, inputs, hidden):
        super().__init__()
        module = sg.compile(MinimalGatedUnit)
        self.run = sg.to_torch(module)
        self.params = self.run.as_parameters(module.init(D=inputs, H=hidden, seed=0))

    def forward(self, x):
        return self.run(self.params, x=x)["y"]


def main():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Embedding(8, 16), Cell(16, 48), torch.nn.Linear(48, 8))
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    if "--compile" in sys.argv:
        network = torch.compile(network, fullgraph=True)

    for update in range(301):
        tokens = torch.randint(8, (32, 40))
        loss = torch.nn.functional.cross_entropy(network(tokens)[:, DELAY:].mT, tokens[:, :-DELAY])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if update % 100 == 0:
            print(f"Update {update}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
