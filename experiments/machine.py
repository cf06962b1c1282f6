"""Trainer settings that follow from the hardware and from how the job was launched."""

import os
from typing import Any

import torch
from pytorch_lightning.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

from densekit.errors import InputError


def training_precision(accelerator: str) -> str:
    """Mixed precision where the hardware computes in it. Emulated, it is slower than float32."""
    if accelerator != "cpu" and torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return "bf16-mixed" if native else "16-mixed"
    on_cpu = accelerator == "cpu" or not torch.backends.mps.is_available()
    return "bf16-mixed" if on_cpu and torch.cpu._is_avx512_bf16_supported() else "32-true"


def launch_layout() -> dict[str, Any]:
    """One device for each process that `torchrun` or `srun` started."""
    if TorchElasticEnvironment.detect():
        each = int(os.environ["LOCAL_WORLD_SIZE"])
        return {"devices": each, "num_nodes": int(os.environ["WORLD_SIZE"]) // each}
    if SLURMEnvironment.detect():
        nodes = int(os.environ["SLURM_NNODES"])
        return {"devices": int(os.environ["SLURM_NTASKS"]) // nodes, "num_nodes": nodes}
    return {}


def cluster_plugins() -> list[Any]:
    """Our job script requeues, and the run resumes from its own checkpoint, not Lightning's."""
    under_srun = SLURMEnvironment.detect() and not TorchElasticEnvironment.detect()
    if not under_srun:
        return []
    if int(os.environ["SLURM_NTASKS"]) > 1 and "SLURM_NTASKS_PER_NODE" not in os.environ:
        raise InputError("Lightning needs SLURM's tasks as --ntasks-per-node, not as --ntasks.")
    return [SLURMEnvironment(auto_requeue=False)]
