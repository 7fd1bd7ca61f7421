"""What serving does about GPUs, as far as a machine without one can show."""

import onnxruntime
import pytest

from support.sandbox import RELEASED
from tumorboard.errors import TumorboardError
from tumorboard.inference import backends

pytestmark = [
    pytest.mark.filterwarnings("ignore:Specified provider"),
    pytest.mark.skipif(
        "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA loads here"
    ),
]


def test_a_cuda_backend_never_runs_on_the_cpu():
    with pytest.raises(TumorboardError, match="could not load CUDA"):
        backends.open_backend("cuda-float32", (RELEASED / "members/wide").joinpath, (1, 48, 48), 1)


def test_a_card_that_cannot_be_used_is_reported_and_not_counted(monkeypatch, caplog):
    monkeypatch.setattr(backends, "_has_card", lambda: True)
    monkeypatch.setattr(backends, "distributions", lambda name: [name])
    assert not backends.can_use_cuda.__wrapped__()
    assert "run on the CPU" in caplog.text and "could not load CUDA" in caplog.text
