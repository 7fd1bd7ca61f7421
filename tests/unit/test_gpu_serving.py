"""What serving does about GPUs, as far as a machine without one can show."""

import onnxruntime
import pytest
from ray import serve

from support.sandbox import RELEASED
from tumorboard.errors import TumorboardError
from tumorboard.inference import backends
from tumorboard.serving import graph, single
from tumorboard.serving.versions import Model
from tumorboard.storage import Folder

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


@pytest.mark.parametrize("usable", [False, True])
def test_whatever_runs_members_asks_for_its_share_of_a_usable_card(monkeypatch, usable):
    def noted(kind, name, **options):
        asked[name] = options["ray_actor_options"]["num_gpus"] * options.get("num_replicas", 1)
        return deployment(kind, name=name, **options)

    asked, deployment, model = {}, serve.deployment, Model.at(Folder(RELEASED))
    monkeypatch.setattr(serve, "deployment", noted)
    for form in (single, graph):
        monkeypatch.setattr(form, "can_use_cuda", lambda: usable)
    single.build_single(model, ("127.0.0.1", 0), 2)
    assert asked.pop("single") == usable
    graph.build_graph(model, None, {"members": 3}, 2)
    assert all(bool(gpus) == (usable and "members" in name) for name, gpus in asked.items())
    assert 0.99 * usable <= sum(asked.values()) <= usable
