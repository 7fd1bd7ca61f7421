"""A variant is an engine and a precision, such as `openvino-int8`. The fastest one is used."""

import hashlib
import platform
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import numpy as np

from tumorboard.bundles.bundle import Bundle
from tumorboard.bundles.manifest import INT8_FILE, ONNX_FILE, MemberRecord, member_folder
from tumorboard.folders import cache_entry, exclusively
from tumorboard.inference.runtimes import (
    OnnxRuntime,
    OpenVinoRuntime,
    Runtime,
    backed_by,
    one_by_one,
)
from tumorboard.storage import Folder
from tumorboard.workers import ordered_map, usable_cores

REFERENCE = "onnx-float32"
_EXACT = (REFERENCE, "openvino-float32", "cuda-float32")
_FEATURES = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_tile", "asimddp")
# Without these, sums of int8 products can saturate, and answers differ from those validated.
_EXACT_INT8 = {"avx512_vnni", "avx_vnni", "asimddp"}
_SECONDS_TO_TIME = 0.05

Locate = Callable[[str], Path]


@cache
def _features() -> tuple[str, ...]:
    flags = (Folder(Path("/proc")).read("cpuinfo") or b"").decode().split()
    found = [feature for feature in _FEATURES if feature in flags]
    if any(distributions(name="onnxruntime-gpu")) and Path("/dev/nvidiactl").exists():
        found.append("cuda")
    return tuple(found)


def machine_kind() -> str:
    return " ".join([platform.machine(), *_features()])


def available() -> list[str]:
    variants = [REFERENCE, "openvino-float32", "onnx-int8", "openvino-int8"]
    if "avx512_bf16" in _features():
        variants.append("openvino-bfloat16")
    return variants + ["cuda-float32", "cuda-float16"] * ("cuda" in _features())


def open_variant(variant: str, locate: Locate, shape: tuple[int, ...], threads: int) -> Runtime:
    """`locate` finds one of the member's files, and `shape` is that of one input."""
    engine, precision = variant.split("-")
    file = locate(INT8_FILE if precision == "int8" else ONNX_FILE)
    if engine == "cuda":
        model = in_half_precision(file) if precision == "float16" else file
        return OnnxRuntime(model, threads, "CUDAExecutionProvider")
    if engine == "openvino":
        hint = "bf16" if precision == "bfloat16" else "f32"
        return one_by_one(OpenVinoRuntime(file, shape, threads, hint))
    return one_by_one(OnnxRuntime(file, threads))


def in_half_precision(file: Path) -> bytes:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(onnx.load(file), keep_io_types=True).SerializeToString()


def seconds_for(runtime: Runtime, batch: np.ndarray) -> float:
    runtime(batch)
    times: list[float] = []
    while len(times) < 2 or sum(times) < _SECONDS_TO_TIME:
        started = time.perf_counter()
        runtime(batch)
        times.append(time.perf_counter() - started)
    return min(times)


def fastest_first(
    variants: Iterable[str], locate: Locate, shape: tuple[int, ...], threads: int
) -> dict[str, Runtime]:
    """Those that work here. The reference wins a near tie, as it starts soonest."""

    def attempt(variant: str) -> tuple[str, Runtime | None]:
        with suppress(*([] if variant == REFERENCE else [Exception])):
            runtime = open_variant(variant, locate, shape, threads)
            runtime(example)
            return variant, runtime
        return variant, None

    example = np.ones((1, *shape), np.float32)
    opened = {name: one for name, one in ordered_map(attempt, variants, usable_cores()) if one}
    seconds = {variant: seconds_for(runtime, example) for variant, runtime in opened.items()}
    seconds[REFERENCE] *= 0.85
    return {variant: opened[variant] for variant in sorted(seconds, key=seconds.__getitem__)}


def runtime_for(
    bundle: Bundle, member: MemberRecord, shape: tuple[int, ...], threads: int
) -> tuple[str, Runtime]:
    """On another kind of machine than training's, the variants are timed once and remembered."""

    def locate(name: str) -> Path:
        return bundle.file(f"{member_folder(member.name)}/{name}")

    variant = member.variants[0]
    if bundle.manifest.timed_on != machine_kind():
        checksum = bundle.manifest.checksums.get(f"{member_folder(member.name)}/{ONNX_FILE}")
        key = hashlib.sha256(repr((checksum, member.variants, machine_kind())).encode())
        with cache_entry("timings", key.hexdigest()[:24]) as entry, exclusively(entry):
            if not (entry / "variant").exists():
                winner = next(iter(fastest_first(_safe_here(member), locate, shape, threads)))
                Folder(entry).write("variant", winner.encode())
            variant = (entry / "variant").read_text()
    runtime = open_variant(variant, locate, shape, threads)
    if variant not in _EXACT:
        runtime = backed_by(runtime, lambda: open_variant(REFERENCE, locate, shape, threads))
    return variant, runtime


def _safe_here(member: MemberRecord) -> list[str]:
    exact_int8 = bool(_EXACT_INT8 & set(_features()))
    return [
        variant
        for variant in available()
        if variant in (*member.variants, *_EXACT) and (exact_int8 or "int8" not in variant)
    ]
