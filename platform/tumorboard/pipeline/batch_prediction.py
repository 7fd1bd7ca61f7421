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
from tumorboard.errors import TumorboardError
from tumorboard.inference.predictor import Predictor
from tumorboard.inference.router import PredictOptions
from tumorboard.keys import key_of
from tumorboard.pipeline.cluster import ray_session
from tumorboard.pipeline.nodes import cluster_hardware
from tumorboard.pipeline.predicting_gpus import gpu_share
from tumorboard.pipeline.transfer import Transfer, file_transfer

_CORES_FOR_A_VOLUME = 4
# A worker takes seconds to start, so each should have at least this many shards.
_SHARDS_FOR_A_WORKER = 4


class _Answerer:
    def __init__(
        self, folder: Path, key: str, transfer: Transfer, options: PredictOptions, cores: int
    ) -> None:
        self._held, self._options = ExitStack(), options
        self._copy = transfer.download if transfer.server else None
        folder = self._held.enter_context(transfer.mirrored(folder, "bundles", key))
        self._predictor = Predictor(Bundle(folder), cores=cores)

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        result: object
        try:
            shard = pickle.loads(row["shard"])
            result = list(answer_shard(self._predictor, shard, self._options, self._copy))
        except (TumorboardError, OSError) as error:
            result = str(error)
        return {"digest": row["digest"], "result": pickle.dumps(result)}


def on_the_cluster(
    bundle: Bundle, shards: Mapping[str, Shard], options: PredictOptions
) -> ShardResults:
    with ray_session(), file_transfer() as transfer:
        hardware, cores = cluster_hardware(), 1
        if bundle.manifest.panels[0].preprocessing.dimensions == 3:
            cores = min(_CORES_FOR_A_VOLUME, hardware.smallest_node_cpus or 1)
        most = max(1, min(hardware.cpus // cores, len(shards) // _SHARDS_FOR_A_WORKER))
        if gpus := gpu_share(hardware):
            most = min(most, int(hardware.gpus / gpus))
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        ray.data.DataContext.get_current().enable_progress_bars = False
        rows = [{"digest": key, "shard": pickle.dumps(shard)} for key, shard in shards.items()]
        answered = ray.data.from_items(rows, override_num_blocks=min(len(rows), 200 * most)).map(
            _Answerer,
            fn_constructor_args=(bundle.folder, key_of(bundle.manifest), transfer, options, cores),
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=most),
            num_cpus=cores,
            num_gpus=gpus,
        )
        for row in answered.iter_rows():
            if isinstance(result := pickle.loads(row["result"]), str):
                raise TumorboardError(result)
            yield row["digest"], result
