"""MBPO whose model never sees the action. It still fits and rolls out, but cannot tell a good action from a bad one."""

import torch

from mbbench.algos.context import Context
from mbbench.algos.mbpo import MBPO, MBPOConfig


class Sabotaged(MBPO):
    def __init__(self, config: MBPOConfig, context: Context) -> None:
        super().__init__(config, context)
        inputs = self.model.inputs
        self.model.inputs = lambda obs, action: inputs(obs, torch.zeros_like(action))
