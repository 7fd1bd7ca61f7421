"""What every deployment's class has in common."""

from typing import Any, Self

from ray._private import ray_constants
from ray.serve._private import replica

DEPLOYMENT: dict[str, Any] = {
    # No CPU is reserved, because a laptop has fewer cores than the graph has stages.
    "ray_actor_options": {"num_cpus": 0},
    "graceful_shutdown_wait_loop_s": 0.2,
    "health_check_period_s": 2,
    "logging_config": {"enable_access_log": False},
}
_add_port = replica.add_port_to_grpc_server


class Replica:
    def __new__(cls, *arguments: Any) -> Self:
        # Once its class is built, each replica opens a gRPC port on every interface. Ray has no
        # setting for that address, even where the rest of it keeps to loopback.
        if not ray_constants.ENABLE_RAY_CLUSTER:
            vars(replica)["add_port_to_grpc_server"] = _add_loopback_port
        return super().__new__(cls)

    async def ready(self) -> None:
        """Answers once this replica has loaded its part of the bundle."""


def _add_loopback_port(server: Any, address: str) -> int:
    return _add_port(server, address.replace("[::]", "127.0.0.1"))
