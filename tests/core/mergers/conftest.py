import pytest
import torch

from densekit import overlaps
from densekit.overlaps import tensor_index

_PAIR_LIMITS = {"tensors": 2**18, "cramped": 400}
_NO_CARD = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(
    scope="module", params=["compiled", "tensors", "cramped", pytest.param("cuda", marks=_NO_CARD)]
)
def device(request):
    """Each path through the mergers.

    `tensors` runs the GPU's code on CPU tensors, within limits that suit a CPU. `cramped` gives it
    so little memory that ordinary scenes are split as piles of boxes would be.
    """
    with pytest.MonkeyPatch.context() as patch:
        if request.param in _PAIR_LIMITS:
            patch.setattr(overlaps, "runs_compiled", lambda tensor: False)
            patch.setattr(tensor_index, "MAX_PAIRS", _PAIR_LIMITS[request.param])
            patch.setattr(tensor_index, "MAX_NODE_VISITS", min(tensor_index.MAX_PAIRS, 2**13))
        yield "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture
def roomy_device(device):
    """The paths that suit large inputs."""
    if tensor_index.MAX_PAIRS < 1000:
        pytest.skip("the cramped path is for small inputs")
    return device
