"""Checks and times the CUDA paths on synthetic, BraTS-sized volumes, beside MONAI's standard loop.

    python benchmarks/gpu.py                        # everything, in under 8 minutes
    python benchmarks/gpu.py volumes compile        # only these parts, which share the 8 minutes
    python benchmarks/gpu.py --device cpu --small   # tries the script itself

It runs from a checkout, with no Ray, network or pretrained weights. Each part has its own process
and time limit, so a crash loses only that part. The exit status is 1 if a check fails or runs out
of time. A check that lacks a further library is skipped, and the library is named.

To start at all it needs torch, torchvision, timm, huggingface_hub, numpy, scipy, OpenCV, Pillow,
PyYAML, safetensors, filelock, pydantic, platformdirs and joblib. The planner's members for volumes
need monai, heads need scikit-learn, and export needs onnx and onnxruntime. Serving needs
onnxruntime-gpu in place of the latter. For a machine that has no network, these are small
enough to carry over:

- pure-Python wheels: monai, timm, joblib, platformdirs, pydantic and what that needs
- pydantic-core, as a wheel for that machine's Python
"""

import argparse
import copy
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import distributions
from itertools import count, repeat
from pathlib import Path

# In place of this folder, whose scripts have the names of libraries.
if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1] / "platform")

import numpy as np
import torch

from tumorboard.datasets.audited import Audit, AuditedCase
from tumorboard.datasets.cache import Cache, read_shard
from tumorboard.datasets.case import Case
from tumorboard.datasets.mask_scheme import BINARY, BRATS_2023
from tumorboard.datasets.splits import Split
from tumorboard.ensemble.predictions import as_bytes, unpack
from tumorboard.inference.runtimes import TorchRuntime
from tumorboard.job import Job
from tumorboard.members.build import assemble
from tumorboard.members.spec import MemberSpec
from tumorboard.planning.configs import train_configs
from tumorboard.planning.hardware import ASSUMED, Hardware, measure_speed
from tumorboard.planning.members import choose_tasks
from tumorboard.planning.plan import make_plan
from tumorboard.planning.planner import Planner
from tumorboard.scans import GREY, Channels
from tumorboard.scans.sequences import SEQUENCES
from tumorboard.storage import Folder
from tumorboard.training.checkpoints import Checkpointer
from tumorboard.training.distributed import ProcessGroup
from tumorboard.training.failures import OUT_OF_MEMORY, explained
from tumorboard.training.heads import HeadTrainer
from tumorboard.training.loop import train_network
from tumorboard.training.trained import TrainedMember
from tumorboard.training.trainer import Trainer, choose_precision, move_to
from tumorboard.training.validation import Validation, load_weights
from tumorboard.training.work_item import WorkItem
from tumorboard.training.workspace import Workspace

SECONDS = 450
CPU = torch.device("cpu")
CASES, HELD_OUT = 10, 2
BRAIN = (140, 172, 136)
MOST_GAP = 0.02


def planned(folder, dimensions, task=None, small=False, members=(), ignored=False):
    """The work for one card: each member's plan with its validation, on synthetic cases.

    Without `members` they are the planner's own. `ignored` adds the channel of unlabelled voxels.
    """
    volumes = dimensions == 3
    extent = ((36, 40, 34) if small else BRAIN) if volumes else (256, 256)
    known = {"shape": extent, "extent": extent, "spacing": (1.0,) * 3 if volumes else None}
    known |= {"leaked": False, "modality": "MR", "intensity_range": (0, 1), "signature": b""}
    cases = [
        AuditedCase(Case(str(n), None, Path("mask"), "ab"[n % 2]), n, **known) for n in range(CASES)
    ]
    scheme, names = (BRATS_2023, SEQUENCES) if volumes else (BINARY, GREY)
    channels = Channels(names=names)
    audit = Audit("", cases, ("a", "b"), scheme, channels, dimensions, [], 0, CASES, [], [], "")
    job = Job(task=task, folds=1, last_fit=True, preprocess={"size": 32} if small else {})
    machine = (Hardware(16, gpus=1), ASSUMED[True], 3600)
    if not members:
        tasks = choose_tasks(job, audit, [one.case for one in cases])
        members = Planner(tasks, cases, dimensions, *machine).members(1, lambda name: True)
    shrunk = {"size": 28} if small else {}
    members = [
        one.model_copy(update={"pretrained": False} | (shrunk if one.size else {}))
        for one in members
    ]
    split = Split(cases[:-HELD_OUT], cases[-HELD_OUT:], [], [])
    plan = make_plan(job.model_copy(update={"members": members}), audit, split, *machine)
    work = []
    for part in plan.tasks:
        examples = (example(part, number, extent, ignored) for number in range(CASES))
        cache = Cache.write(Path(tempfile.mkdtemp(dir=folder)) / "cases", examples)
        for member in part.members:
            (config,) = train_configs(plan, part, member, cache, flip=True)
            config = replace(config, batch_size=2) if small else config
            work.append((member, Validation(member.spec, member.built.network, part.io, config)))
    return work


def example(part, number, extent, ignored):
    """Noise with a bright lesion of nested regions. The last case is one window, for the CPU."""
    window, random = part.preprocessing.window, np.random.default_rng(number)
    slides = part.preprocessing.spacing and number < CASES - 1
    shape = np.maximum(extent, window) if slides else np.array(window)
    centre = random.uniform(0.3, 0.7, len(shape)) * shape
    axes = zip(np.ogrid[tuple(map(slice, shape))], centre, shape, strict=True)
    distance = sum(((axis - middle) / side) ** 2 for axis, middle, side in axes) ** 0.5
    image = random.random((part.io.channels, *shape), np.float32) / 2 + 0.75
    image += (distance < 0.2) * np.float32(0.5 + number % 2)

    def masks(task):
        regions = [distance < 0.2 / (1 + inner) for inner in range(len(task.outputs))]
        return np.stack(regions + [distance > 0.6] * ignored)

    outputs = len(part.task.outputs)
    target = masks(part.task) if part.task.dense else np.eye(outputs)[number % outputs]
    return {
        "image": image.astype(np.float16),
        "target": as_bytes(target.astype(np.float32)),
        "amounts": target[:outputs].reshape(outputs, -1).sum(1),
        "points": np.tile(centre.astype(np.int32), (outputs, 1, 1)),
    } | ({"auxiliary": as_bytes(masks(part.auxiliary).astype("f4"))} if part.auxiliary else {})


class SkipError(Exception):
    """The machine lacks what a check needs."""


@dataclass
class Bench:
    device: torch.device
    small: bool
    folder: Path
    failed: list[str] = field(default_factory=list)

    @contextmanager
    def check(self, name):
        """Gives a list for the figures that go on the check's line."""
        figures, started, verdict = [], time.monotonic(), "ok"
        try:
            yield figures
        except ModuleNotFoundError as error:
            verdict, figures = "skipped", [f"{error.name} is not installed"]
        except SkipError as error:
            verdict, figures = "skipped", [str(error)]
        except Exception as error:
            traceback.print_exc(limit=-4)
            self.failed.append(name)
            verdict, figures = "FAILED", [*figures, repr(error)[:200]]
        seconds = time.monotonic() - started
        print(f"{verdict:8}{name} ({seconds:.0f} s): {', '.join(figures)}", flush=True)

    @property
    def on_card(self):
        return self.device.type == "cuda"

    @property
    def steps(self):
        return 10 if self.small else 30

    def plan(self, dimensions, task=None, members=()):
        return planned(self.folder, dimensions, task, self.small, members)

    def first(self, model, dimensions=3, task="segment"):
        return self.plan(dimensions, task, [MemberSpec(model=model)])[0][1]

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def rate(self, step):
        """Calls a second by the wall clock, after those that choose kernels and fill queues."""

        def timed(calls):
            started = time.perf_counter()
            for _ in range(calls):
                step()
            if self.on_card:
                torch.cuda.synchronize()
            return calls / (time.perf_counter() - started)

        timed(2 if self.small else 8)
        return timed(3 if self.small else 60)

    def stepper(self, validation, resident=None, compiled=False):
        """One step as the training loop takes it, with its batch and its augmentation."""
        config, network = validation.config, copy.deepcopy(validation.network)
        precision = choose_precision(network, config, self.device)
        config = replace(config, precision=precision, window=config.patch or config.window)
        trainer = Trainer(move_to(network, self.device), config, self.device, ProcessGroup())
        if compiled:
            trainer.compile()
            torch._dynamo.config.suppress_errors = False  # or a failure would pass unseen
        with self.card_full() if resident is False else nullcontext():
            loader = config.loader(self.device)
        if resident is not None and self.on_card:
            assert bool(loader._resident) == resident, "the loader chose the other way"
        batches, numbers = loader.batches(0, config.batch_size, slice(None)), count()
        return lambda: trainer.step(next(batches), next(numbers), 0.1)

    @contextmanager
    def card_full(self):
        """Leaves too little room for the cache."""
        held = []
        if self.on_card:
            torch.cuda.empty_cache()
            free = torch.cuda.mem_get_info(self.device)[0]
            room = 2**24 if self.small else 2**29
            held.append(torch.empty(free - room, dtype=torch.uint8, device=self.device))
        yield
        held.clear()
        torch.cuda.empty_cache()


def run_item(bench, validations, precision, folder):
    """Trains the first's network in place. Returns the result, and each one's predictions."""
    config = replace(validations[0].config, steps=bench.steps, precision=precision)
    by_folder = {folder / str(number): one for number, one in enumerate(validations)}
    for place in by_folder:
        place.mkdir(exist_ok=True)
    workspace = Workspace(Folder(folder), "")
    item = WorkItem("weights", validations[0].network, config, by_folder, workspace, 60)
    item.run(bench.device, lambda: math.inf, lambda progress: None, nullcontext)
    shards = [read_shard(place / str(ProcessGroup().rank)) for place in by_folder]
    return workspace.result("weights"), [Cache([*shard.values()]) for shard in shards]


def flat(network):
    return torch.cat([weight.detach().cpu().flatten() for weight in network.parameters()])


def members(dimensions, task, bench):
    from_plan = bench.plan(dimensions, task)
    owners = [(member, own) for member, own in from_plan if not member.spec.shares]
    for number, (member, own) in enumerate(owners):
        name, trained = f"{dimensions}D {member.spec.task} {member.name}", None
        sharers = [theirs for one, theirs in from_plan if one.spec.shares == member.name]
        for precision in ("bfloat16", "float16") if bench.on_card else ("float32",):
            with bench.check(f"{name}, {precision}") as figures:
                fresh = [
                    replace(one, network=copy.deepcopy(one.network)) for one in (own, *sharers)
                ]
                result, predictions = run_item(bench, fresh, precision, bench.new_folder())
                if result.notes["precision"] != precision:
                    raise SkipError(f"the device lacks {precision}")
                figures.append(f"{1 / result.notes['pace']:.1f} steps/s")
                figures.append(f"batch {own.config.batch_size} of {own.config.window}")
                assert not flat(fresh[0].network).equal(flat(own.network)), "it learned nothing"
                for one, given in zip((own, *sharers), predictions, strict=True):
                    exact = replace(one, network=copy.deepcopy(one.network))
                    ((_, wanted),) = exact.predict([CASES - 1], result.out_of_fold, CPU, "float32")
                    found = unpack(given.get(HELD_OUT - 1, "probabilities"))
                    gap = np.abs(found - unpack(wanted["probabilities"])).mean()
                    figures.append(f"out of fold {gap:.1e} from the CPU")
                    assert gap < MOST_GAP
                trained = fresh[0].network
        # Both need the CPU's answers, which are too slow to get for every member.
        if trained is not None and number == 0:
            after_training(bench, name, trained, own.config.examples())


def after_training(bench, name, network, examples):
    with bench.check(f"{name}, TorchRuntime") as figures:
        wanted = TorchRuntime(copy.deepcopy(network))(examples[:1])
        found = TorchRuntime(network, str(bench.device))(examples[:1])
        gap = np.abs(found - wanted).max() / max(1, np.abs(wanted).max())
        figures.append(f"{gap:.1e} from the CPU")
        assert gap < MOST_GAP
    with bench.check(f"{name}, export") as figures:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401

        from tumorboard.export.onnx_export import export_member

        gap = export_member(name, network, examples, bench.new_folder())
        figures.append(f"{gap:.1e} from PyTorch")


def machinery(bench):
    with bench.check("measure_speed") as figures:
        speed = measure_speed(bench.on_card)
        figures.append(f"{speed.exact:.0f} and {speed.reduced:.0f} GFLOPS")
        assert 0 < speed.exact <= speed.reduced < math.inf
    with bench.check("out of memory") as figures:
        try:
            torch.empty(2**60, dtype=torch.uint8, device=bench.device)
        except RuntimeError as error:
            figures.append(type(error).__name__)
            assert str(explained("member", error, [])) == OUT_OF_MEMORY
        assert figures and torch.ones(2, device=bench.device).sum() == 2
    validation = bench.first("lean/unet")
    for resident in (True, False) if bench.on_card else (False,):
        with bench.check("cache on the card" if resident else "cache streamed") as figures:
            figures.append(f"{bench.rate(bench.stepper(validation, resident)):.1f} steps/s")
    with bench.check("checkpoint and resume") as figures:
        resume(bench, validation, figures)
    with bench.check("heads after a backbone") as figures:
        heads(bench, figures)


class SavingOnce(Checkpointer):
    def due(self):
        return not self.load()


def resume(bench, validation, figures):
    network = copy.deepcopy(validation.network)
    precision = choose_precision(network, validation.config, bench.device)
    config = replace(validation.config, steps=bench.steps + 6, precision=precision)
    checkpointer = SavingOnce(Folder(bench.new_folder()), 0)

    def linger(progress):
        # The loop looks for a due checkpoint once a second, which is longer than this training.
        time.sleep(1 if checkpointer.due() else 0)

    train = partial(train_network, config=config, device=bench.device, checkpointer=checkpointer)
    whole = train(network, on_progress=linger)
    again = train(resumed := copy.deepcopy(validation.network))
    # A card's sums come in no fixed order, so the two runs end near each other but not alike.
    gap = (flat(resumed) - flat(network)).norm() / (flat(network) - flat(validation.network)).norm()
    figures.append(f"resumed at step {again.notes['resumed_at']}, ended {gap:.1e} of the way off")
    assert 0 < again.notes["resumed_at"] < again.notes["steps"] == whole.notes["steps"]
    assert gap < 0.25


def heads(bench, figures):
    import sklearn  # noqa: F401

    from tumorboard.members.heads import MODELS

    spec = MemberSpec(model="timm/resnet18", name="backbone", heads=tuple(MODELS))
    ((member, validation),) = bench.plan(2, "classify", [spec])
    validation = replace(validation, head_cases=tuple(range(CASES - HELD_OUT)))
    _, (predictions,) = run_item(bench, [validation], None, bench.new_folder())
    config = validation.config
    backbone = TrainedMember(
        spec, member.built, validation.network, config, [], predictions, config.examples()
    )
    cases = config.cache.subset(validation.cases)
    trainer = HeadTrainer(config.task, cases, HELD_OUT, np.arange(CASES), None, 0)
    specs = [
        MemberSpec(model=f"head/{kind}", name=kind, inputs=("backbone",), steps=bench.steps)
        for kind in MODELS
    ]
    for head in trainer.fit(specs, {"backbone": backbone}, bench.new_folder()):
        assert abs(unpack(head.predictions.get(0, "probabilities")).sum() - 1) < 1e-3
        figures.append(head.name)


def beside_monai(bench):
    from monai import data, inferers, losses, transforms

    validation, device = bench.first("monai/SegResNet"), bench.device
    config, both = validation.config, ["image", "target"]
    precision = choose_precision(validation.network, config, device)
    autocast = partial(torch.autocast, device.type, getattr(torch, precision), bench.on_card)
    network = copy.deepcopy(validation.network).to(device).train()

    def load(case):
        image, target = (config.cache.get(case, name).astype(np.float32) for name in both)
        return {"image": image, "target": target / 255}

    with bench.check("SegResNet beside MONAI's loop") as figures:
        ours = bench.rate(bench.stepper(validation))
        patch = config.patch or config.window
        steps = [
            load,
            transforms.EnsureTyped(both, track_meta=False),
            transforms.FgBgToIndicesd("target"),
            transforms.RandCropByPosNegLabeld(
                both,
                "target",
                patch,
                fg_indices_key="target_fg_indices",
                bg_indices_key="target_bg_indices",
            ),
            transforms.SelectItemsd(both),
            *(transforms.RandFlipd(both, 0.5, axis) for axis in range(3)),
            transforms.RandScaleIntensityd("image", 0.1, prob=1),
            transforms.RandShiftIntensityd("image", 0.1, prob=1),
        ]
        cases = data.CacheDataset(range(CASES - HELD_OUT), steps, progress=False)
        workers = 0 if bench.small else min(8, os.cpu_count())
        # One long epoch, since the workers would otherwise restart every four steps.
        order = torch.utils.data.RandomSampler(cases, num_samples=100_000)
        settings = {"batch_size": config.batch_size, "sampler": order, "pin_memory": bench.on_card}
        batches = iter(data.DataLoader(cases, workers, **settings))
        optimiser = torch.optim.AdamW(network.parameters(), 1e-4)
        scaler = torch.amp.GradScaler(device.type, enabled=precision == "float16")
        dice = losses.DiceLoss(sigmoid=True, squared_pred=True)

        def step():
            batch = next(batches)
            images, targets = (batch[name].to(device, non_blocking=True) for name in both)
            optimiser.zero_grad()
            with autocast():
                loss = dice(network(images), targets)
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()

        theirs = bench.rate(step)
        figures.append(f"{ours:.1f} steps/s against {theirs:.1f}, ratio {ours / theirs:.2f}")
        figures.append(f"{precision}, batch {config.batch_size} of {patch}, {workers} readers")

    with bench.check("one volume beside sliding_window_inference") as figures:
        spec = validation.spec.model_copy(update={"mirror": False})
        weights, image = network.eval().state_dict(), torch.from_numpy(load(0)["image"][None])

        def predict():
            list(replace(validation, spec=spec).predict([0], weights, device, precision))

        def slide():
            with torch.no_grad(), autocast():
                logits = inferers.sliding_window_inference(
                    image.to(device), config.window, 1, network, overlap=0.5
                )
            logits.float().sigmoid().cpu()

        ours, theirs = (min(map(seconds_for, repeat(one, 3))) for one in (predict, slide))
        figures.append(f"{ours:.2f} s, with loading weights and compressing, against {theirs:.2f}")


def seconds_for(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def serving(bench):
    import onnx  # noqa: F401
    import onnxruntime  # noqa: F401

    from tumorboard.export.joint import join_networks
    from tumorboard.export.onnx_export import export_member
    from tumorboard.inference import backends

    places, shape = [], None
    for member, own in bench.plan(2):  # the first classifier, and the segmenter that shares it
        if not places or member.spec.shares == places[0].name:
            examples = own.config.examples()
            places.append(bench.folder / member.name)
            if len(places) == 1:
                weights, shape = own.network.state_dict(), examples.shape[1:]
            network = assemble(
                member.spec, [load_weights(member.spec, own.network, weights)], own.io
            )
            export_member(member.name, network, examples, places[-1])
    assert len(places) == 2
    join_networks(places[0], places[1:])
    open_backend = partial(backends.open_backend, find=places[0].joinpath, shape=shape, threads=1)
    wanted = open_backend(backends.REFERENCE)(examples)

    with bench.check("a CUDA backend with no card to be had is refused") as figures:
        script = (
            "from pathlib import Path; from tumorboard.inference.backends import *; "
            "assert not can_use_cuda(); "
            "print('opening', flush=True); "
            f"open_backend('cuda-float32', Path('{places[0]}').joinpath, {shape}, 1)"
        )
        hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run([sys.executable, "-c", script], env=hidden, capture_output=True)
        assert done.stdout.startswith(b"opening") and done.returncode, "it ran on the CPU"
    for name in ("cuda-float32", "cuda-float16") if bench.on_card else ("onnx-float32",):
        with bench.check(f"a joint network on {name}") as figures:
            if bench.on_card and not any(distributions(name="onnxruntime-gpu")):
                raise SkipError("onnxruntime-gpu is not installed")
            assert name in backends.available(), "it is installed, and cannot use the card"
            runtime = open_backend(name)
            gap = np.abs(runtime(examples) - wanted).max() / max(1, np.abs(wanted).max())
            figures.append(f"{gap:.1e} from the CPU")
            for size in (1, 16):
                rate = size * bench.rate(partial(runtime, examples[:1].repeat(size, 0)))
                figures.append(f"{rate:.0f} scans/s in batches of {size}")
            assert gap < MOST_GAP
    with bench.check("the backend that serving would pick") as figures:
        ranked = backends.fastest_first(backends.available(), places[0].joinpath, shape, 1)
        figures.append(" before ".join(ranked))
        assert ("cuda-float32" in ranked) == backends.can_use_cuda()


def compiled(bench):
    if not bench.on_card:
        raise SkipError("only a card's training is compiled")
    validation = bench.first("lean/unet")
    plain, step = bench.stepper(validation), bench.stepper(validation, compiled=True)
    with bench.check("torch.compile") as figures:
        wanted, started = plain().item(), time.monotonic()
        found = step().item()
        figures.append(f"{time.monotonic() - started:.0f} s to compile")
        figures.append(f"{bench.rate(step):.1f} steps/s against {bench.rate(plain):.1f} without")
        assert math.isclose(found, wanted, rel_tol=0.05), f"the loss is {found}, not {wanted}"


def two_workers(bench):
    if bench.on_card and torch.cuda.device_count() < 2:
        raise SkipError("there is only one card")
    with bench.check("two workers, " + ("NCCL" if bench.on_card else "Gloo")) as figures:
        validation = bench.first("lean/unet")
        validation = replace(validation, config=replace(validation.config, batch_size=4))
        folder = bench.new_folder()
        torch.multiprocessing.spawn(one_worker, (bench, validation, folder), 2)
        first, second = (torch.load(folder / f"weights-{rank}") for rank in range(2))
        assert first.equal(second) and not first.equal(flat(validation.network))
        figures.append("both end with the same weights")


def one_worker(rank, bench, validation, folder):
    if bench.on_card:
        bench = replace(bench, device=torch.device("cuda", rank))
        torch.cuda.set_device(bench.device)
    backend, meeting = "nccl" if bench.on_card else "gloo", (folder / "meeting").as_uri()
    torch.distributed.init_process_group(backend, meeting, world_size=2, rank=rank)
    # The weights arrive in memory that both workers share.
    validation = replace(validation, network=copy.deepcopy(validation.network))
    run_item(bench, [validation], None, folder)
    torch.save(flat(validation.network), folder / f"weights-{rank}")
    torch.distributed.destroy_process_group()


# Each with its share of the time. What one leaves goes to those after it.
PARTS = {
    "two-workers": (two_workers, 7),
    "machinery": (machinery, 7),
    "monai": (beside_monai, 6),
    "pictures": (partial(members, 2, None), 8),
    "volume-classes": (partial(members, 3, "classify"), 6),
    "volumes": (partial(members, 3, "segment"), 12),
    "serving": (serving, 5),
    "compile": (compiled, 7),
}


def run_part(name, bench):
    torch.backends.cudnn.benchmark = True  # as on a worker
    with bench.check(f"part {name}") as figures:
        PARTS[name][0](bench)
        assert not bench.failed, f"{len(bench.failed)} of its checks failed"
        if bench.on_card:
            figures.append(f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB at most")
    return not bench.failed


def run_apart(name, options, seconds):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, name, "--inside", folder, "--device", options.device]
        process = subprocess.Popen(command + ["--small"] * options.small, process_group=0)
        try:
            return process.wait(seconds) == 0
        except subprocess.TimeoutExpired:
            print(f"FAILED  part {name}: not done in {seconds:.0f} s. Run it alone.", flush=True)
            return False
        finally:
            with suppress(ProcessLookupError):  # with its readers and compilers
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="tiny sizes, whose times mean nothing")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part '{min(unknown)}'")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. To try the script, add --device cpu --small.")
    device = CPU if options.device == "cpu" else torch.device("cuda", 0)
    if options.inside:
        return int(not run_part(options.parts[0], Bench(device, options.small, options.inside)))

    title = "the CPU" if device == CPU else torch.cuda.get_device_name(device)
    print(f"PyTorch {torch.__version__} on {title}, with synthetic data", flush=True)
    names, deadline, failed = options.parts or [*PARTS], time.monotonic() + SECONDS, []
    for place, name in enumerate(names):
        share = PARTS[name][1] / sum(PARTS[later][1] for later in names[place:])
        if not run_apart(name, options, share * (deadline - time.monotonic())):
            failed.append(name)
    print(f"Failed: {', '.join(failed)}" if failed else "No check failed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
