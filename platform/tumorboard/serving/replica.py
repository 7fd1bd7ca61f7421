"""What every deployment's class has in common."""

from typing import Any, Self

from tumorboard.pipeline.ray_internals import keep_replica_port_on_loopback
from tumorboard.serving.limits import GRACE_SECONDS


def deployment_options(gpus: float) -> dict[str, Any]:
    return {
        # No CPU is reserved, because a laptop has fewer cores than the graph has stages.
        "ray_actor_options": {"num_cpus": 0, "num_gpus": gpus},
        "graceful_shutdown_wait_loop_s": 0.2,
        "graceful_shutdown_timeout_s": GRACE_SECONDS,
        "health_check_period_s": 2,
        "logging_config": {"enable_access_log": False},
    }


class Replica:
    def __new__(cls, *arguments: Any) -> Self:
        keep_replica_port_on_loopback()  # it opens once this class is built
        return super().__new__(cls)

    async def ready(self) -> None:
        """Answers once this replica has loaded its part of the bundle."""
