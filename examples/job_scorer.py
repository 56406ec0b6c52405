"""A network of one's own for scheduling.py: the same small network scores every job."""

import torch
from torch import nn


class JobScorer(nn.Module):
    def __init__(self, observation, outputs, width=32):
        super().__init__()
        self.shape, self.outputs = observation.shape, outputs
        self.describe = nn.Sequential(nn.Linear(self.shape[1], width), nn.ReLU())
        self.score = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, features):
        jobs = self.describe(features.unflatten(1, self.shape))
        queue = jobs.mean(1, keepdim=True).expand_as(jobs)
        scores = self.score(torch.cat([jobs, queue], 2)).squeeze(2)
        return scores.sum(1, keepdim=True) if self.outputs == 1 else scores  # 1: PPO's value
