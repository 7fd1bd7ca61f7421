"""Spreading a prediction's shards over the cluster with Ray Data."""

import logging
import pickle
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray
import ray.data

from tumorboard.batch.results import answer_shard
from tumorboard.batch.run import ShardResults
from tumorboard.batch.shards import Shard
from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import MANIFEST_FILE
from tumorboard.errors import TumorboardError
from tumorboard.folders import scratch_folder
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.router import Wishes
from tumorboard.pipeline.cluster import ray_session
from tumorboard.pipeline.courier import Courier, courier_for
from tumorboard.pipeline.nodes import cluster_hardware

_CORES_FOR_A_VOLUME = 4
# A worker takes seconds to start, so each should have at least this many shards.
_SHARDS_FOR_A_WORKER = 4


class _Answerer:
    def __init__(
        self, folder: Path, names: list[str], courier: Courier, wishes: Wishes, cores: int
    ) -> None:
        self._held, self._wishes = ExitStack(), wishes
        self._copy = courier.copy if courier.counter else None
        if self._copy and not (folder / MANIFEST_FILE).exists():
            copy = self._held.enter_context(scratch_folder())
            for name in names:
                courier.copy(folder / name, copy / name)
            folder = copy
        self._predictor = Predictor(Bundle(folder), cores=cores)

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        result: object
        try:
            shard = pickle.loads(row["shard"])
            result = list(answer_shard(self._predictor, shard, self._wishes, self._copy))
        except (TumorboardError, OSError) as error:
            result = str(error)
        return {"digest": row["digest"], "result": pickle.dumps(result)}


def on_the_cluster(bundle: Bundle, shards: Mapping[str, Shard], wishes: Wishes) -> ShardResults:
    names = [MANIFEST_FILE, *bundle.manifest.checksums]
    files = [bundle.folder / name for name in names]
    files += [file for shard in shards.values() for file in shard.files]
    with ray_session(), courier_for(files) as courier:
        hardware, cores = cluster_hardware(), 1
        if bundle.manifest.panels[0].preprocessing.dimensions == 3:
            cores = min(_CORES_FOR_A_VOLUME, hardware.smallest_node_cpus or 1)
        most = max(1, min(hardware.cpus // cores, len(shards) // _SHARDS_FOR_A_WORKER))
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        ray.data.DataContext.get_current().enable_progress_bars = False
        rows = [{"digest": key, "shard": pickle.dumps(shard)} for key, shard in shards.items()]
        answered = ray.data.from_items(rows, override_num_blocks=min(len(rows), 200 * most)).map(
            _Answerer,
            fn_constructor_args=(bundle.folder, names, courier, wishes, cores),
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=most),
            num_cpus=cores,
        )
        for row in answered.iter_rows():
            if isinstance(result := pickle.loads(row["result"]), str):
                raise TumorboardError(result)
            yield row["digest"], result
