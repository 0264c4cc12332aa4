"""Tasks. Importing this package registers the corrected ones with Gymnasium, as `mbbench/NAME-v0`."""

from mbbench.envs.catalogue import TASKS, register_with_gymnasium
from mbbench.envs.lookup import get_task, register_task
from mbbench.envs.probes import register_probe_tasks
from mbbench.envs.task import Task

__all__ = ["TASKS", "Task", "get_task", "register_task"]

register_with_gymnasium()
register_probe_tasks()
