"""Members that train in a second, loaded the way a user's own factories are."""

import torch
from torch import nn


class Brightest(nn.Module):
    def forward(self, features):
        return features.flatten(2).amax(2)


def tiny(channels, outputs, dimensions, dense, width=12):
    convolution, norm = {2: (nn.Conv2d, nn.BatchNorm2d), 3: (nn.Conv3d, nn.BatchNorm3d)}[dimensions]
    layers = []
    for inputs in (channels, width, width):
        layers += [convolution(inputs, width, 3, 1 if dense else 2, 1), norm(width), nn.ReLU()]
    head = [convolution(width, outputs, 1)] if dense else [Brightest(), nn.Linear(width, outputs)]
    return nn.Sequential(*layers, *head)


def wrong_shape(channels):
    return nn.Conv2d(channels, 7, 1)


class Branching(nn.Linear):
    def forward(self, batch):
        logits = super().forward(batch.flatten(1))
        return logits + 5 if len(batch) > 1 else logits


def branching(channels, outputs, shape):
    return Branching(channels * int(torch.tensor(shape).prod()), outputs)


class Greedy(nn.Sequential):
    def forward(self, batch):
        if self.training and len(batch) > 8:
            torch.empty(2**50)
        return super().forward(batch)


def greedy(channels, outputs, dimensions, dense):
    return Greedy(tiny(channels, outputs, dimensions, dense))


def flat(outputs, shape):
    hidden = [nn.Linear(shape[0] * shape[1], 64), nn.BatchNorm1d(64), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, outputs))
