"""A user's own factory function: `my_package.models:make` or `models.py:make`."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from torch import nn

from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.members.registry import Built, Family
from tumorboard.members.spec import IOSpec, MemberSpec

modules_from_files: dict[Path, ModuleType] = {}
"""Workers cannot import these, so their code has to travel with the network."""


def _import(where: str) -> ModuleType:
    path = Path(where if where.endswith(".py") else where.replace(".", "/") + ".py").absolute()
    if not where.endswith(".py") and not path.is_file():
        return importlib.import_module(where)
    if path not in modules_from_files:
        name = f"tumorboard_user_module_{len(modules_from_files)}"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        modules_from_files[path] = module
    return modules_from_files[path]


def _factory(name: str) -> Callable[..., object]:
    where, _, function = name.rpartition(":")
    try:
        module = _import(where)
    except Exception as error:
        raise TumorboardError(f"Model '{name}': could not load '{where}': {error}.") from error
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if function not in functions:
        raise TumorboardError(
            f"Model '{name}': '{where}' has no '{function}'. {did_you_mean(function, functions)}"
        )
    return functions[function]


class UserFactories(Family):
    def check(self, name: str, spec: MemberSpec) -> None:
        _factory(name)

    def is_dense(self, name: str) -> None:
        return None

    def build(self, name: str, spec: MemberSpec, io: IOSpec) -> Built:
        factory = _factory(name)
        offered = {
            "channels": io.channels,
            "outputs": io.outputs,
            "shape": io.shape,
            "dimensions": len(io.shape),
            "dense": io.dense,
            "pretrained": spec.pretrained is not False,
        }
        wanted = inspect.signature(factory).parameters
        network = factory(**{key: offered[key] for key in offered if key in wanted} | spec.options)
        if not isinstance(network, nn.Module):
            raise TumorboardError(
                f"Model '{name}' returned a {type(network).__name__}. Return a torch.nn.Module."
            )
        return Built(network, stages=tuple(getattr(network, "encoder_stages", ())))


family = UserFactories()
