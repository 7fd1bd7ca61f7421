"""A cluster of a head with no CPU and two workers, each with a home of its own.

Run as a script. It removes worker N when the file `remove-N` appears, and ends on SIGTERM.
"""

import os
import signal
import sys
import time
from pathlib import Path

from ray.cluster_utils import Cluster

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
# Ray notes the cluster's address in its default folder, which may not exist.
os.environ["RAY_TMPDIR"] = sys.argv[1]
Path(sys.argv[1], "ray").mkdir()
small = {"object_store_memory": 200 * 2**20}
head = {"num_cpus": 0, "include_dashboard": False, "temp_dir": sys.argv[1]} | small
cluster, workers = Cluster(initialize_head=True, head_node_args=head), {}
for number in range(2):
    os.environ["TUMORBOARD_HOME"] = str(Path(f"node-{number}").absolute())
    workers[number] = cluster.add_node(num_cpus=1, **small)
print(f"ready at {cluster.address}", flush=True)
try:
    while True:
        for number in [number for number in workers if Path(f"remove-{number}").exists()]:
            cluster.remove_node(workers.pop(number), allow_graceful=False)
        time.sleep(0.1)
finally:
    cluster.shutdown()
