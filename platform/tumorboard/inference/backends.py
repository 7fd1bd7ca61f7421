"""A backend is an engine and a precision, such as `openvino-int8`. The fastest one is used."""

import logging
import os
import platform
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import INT8_FILE, ONNX_FILE, MemberRecord, member_folder
from tumorboard.folders import cache_entry, exclusively
from tumorboard.inference.runtimes import (
    CUDA_PROVIDER,
    OnnxRuntime,
    OpenVinoRuntime,
    Runtime,
    backed_by,
    one_by_one,
    onnx_session,
)
from tumorboard.keys import key_of
from tumorboard.storage import Folder
from tumorboard.workers import ordered_map, usable_cores

REFERENCE = "onnx-float32"
_FEATURES = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_tile", "asimddp")
# Without these, sums of int8 products can saturate, and answers differ from those validated.
_EXACT_INT8 = {"avx512_vnni", "avx_vnni", "asimddp"}
_NO_OPENVINO = "no-openvino"
_SECONDS_TO_TIME, _MOST_SECONDS_TO_TIME = 0.05, 1.0

FindFile = Callable[[str], Path]


@cache
def _features() -> tuple[str, ...]:
    flags = (Folder(Path("/proc")).read("cpuinfo") or b"").decode().split()
    found = [feature for feature in _FEATURES if feature in flags]
    return (*found, *["cuda"] * can_use_cuda(), *[_NO_OPENVINO] * (not find_spec("openvino")))


@cache
def can_use_cuda() -> bool:
    """Whether a network really opens on a GPU in this process. If one should, it says why not."""
    if not _has_card() or not any(distributions(name="onnxruntime-gpu")):
        return False
    from onnxruntime.datasets import get_example

    try:
        onnx_session(Path(get_example("sigmoid.onnx")), 1, CUDA_PROVIDER)
    except Exception as error:
        logging.getLogger(__name__).warning("Members run on the CPU, not the GPU: %s", error)
        return False
    return True


def _has_card() -> bool:
    return Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def machine_kind() -> str:
    return " ".join([platform.machine(), *_features()])


def _onnx(file: Path, shape: tuple[int, ...], threads: int) -> Runtime:
    return one_by_one(OnnxRuntime(file, threads))


def _openvino(hint: str, file: Path, shape: tuple[int, ...], threads: int) -> Runtime:
    return one_by_one(OpenVinoRuntime(file, shape, threads, hint))


def _cuda(half: bool, file: Path, shape: tuple[int, ...], threads: int) -> Runtime:
    return OnnxRuntime(in_half_precision(file) if half else file, threads, CUDA_PROVIDER)


class Backend(NamedTuple):
    open: Callable[[Path, tuple[int, ...], int], Runtime]
    """From the model's file, the shape of one input and a number of threads."""
    file: str = ONNX_FILE
    needs: str | None = None
    """A feature of the machine."""


BACKENDS = {
    REFERENCE: Backend(_onnx),
    "openvino-float32": Backend(partial(_openvino, "f32")),
    "onnx-int8": Backend(_onnx, INT8_FILE),
    "openvino-int8": Backend(partial(_openvino, "f32"), INT8_FILE),
    "openvino-bfloat16": Backend(partial(_openvino, "bf16"), needs="avx512_bf16"),
    "cuda-float32": Backend(partial(_cuda, False), needs="cuda"),
    "cuda-float16": Backend(partial(_cuda, True), needs="cuda"),
}


def available() -> list[str]:
    return [
        name
        for name, backend in BACKENDS.items()
        if backend.needs in (None, *_features())
        and not (name.startswith("openvino") and _NO_OPENVINO in _features())
    ]


def is_exact(backend: str) -> bool:
    return backend.endswith("float32")


def open_backend(backend: str, find: FindFile, shape: tuple[int, ...], threads: int) -> Runtime:
    """`find` finds one of the member's files, and `shape` is that of one input."""
    return BACKENDS[backend].open(find(BACKENDS[backend].file), shape, threads)


def in_half_precision(file: Path) -> bytes:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(onnx.load(file), keep_io_types=True).SerializeToString()


def seconds_for(runtime: Runtime, batch: np.ndarray) -> float:
    """The first call pays for warming up, which matters only where calls are short."""
    times: list[float] = []
    while sum(times[1:]) < _SECONDS_TO_TIME or len(times) < 3:
        if sum(times) > _MOST_SECONDS_TO_TIME:
            break
        started = time.perf_counter()
        runtime(batch)
        times.append(time.perf_counter() - started)
    return min(times)


def fastest_first(
    backends: Iterable[str], find: FindFile, shape: tuple[int, ...], threads: int
) -> dict[str, Runtime]:
    """Those that work here. The reference wins a near tie, as it starts soonest."""

    def attempt(backend: str) -> tuple[str, Runtime | None]:
        with suppress(*([] if backend == REFERENCE else [Exception])):
            runtime = open_backend(backend, find, shape, threads)
            runtime(example)
            return backend, runtime
        return backend, None

    example = np.ones((1, *shape), np.float32)
    opened = {name: one for name, one in ordered_map(attempt, backends, usable_cores()) if one}
    seconds = {backend: seconds_for(runtime, example) for backend, runtime in opened.items()}
    seconds[REFERENCE] *= 0.85
    return {backend: opened[backend] for backend in sorted(seconds, key=seconds.__getitem__)}


def runtime_for(
    bundle: Bundle, member: MemberRecord, shape: tuple[int, ...], threads: int
) -> tuple[str, Runtime]:
    """On another kind of machine than training's, the backends are timed once and remembered."""

    def find(name: str) -> Path:
        return bundle.file(f"{member_folder(member.name)}/{name}")

    backend = member.backends[0]
    if bundle.manifest.timed_on != machine_kind():
        checksum = bundle.manifest.checksums.get(f"{member_folder(member.name)}/{ONNX_FILE}")
        key = key_of(checksum, member.backends, machine_kind())
        with cache_entry("timings", key) as entry, exclusively(entry):
            if not (entry / "backend").exists():
                winner = next(iter(fastest_first(_safe_here(member), find, shape, threads)))
                Folder(entry).write("backend", winner.encode())
            backend = (entry / "backend").read_text()
    runtime = open_backend(backend, find, shape, threads)
    if not is_exact(backend):
        runtime = backed_by(runtime, lambda: open_backend(REFERENCE, find, shape, threads))
    return backend, runtime


def _safe_here(member: MemberRecord) -> list[str]:
    exact_int8 = bool(_EXACT_INT8 & set(_features()))
    return [
        backend
        for backend in available()
        if (backend in member.backends or is_exact(backend))
        and (exact_int8 or "int8" not in backend)
    ]
