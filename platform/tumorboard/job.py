"""The job file: its schema, and reading one with errors that name the fix."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from tumorboard.datasets.options import DataOptions, SplitOptions
from tumorboard.ensemble.genetic import SearchOptions
from tumorboard.ensemble.rules import EnsembleSpec
from tumorboard.errors import TumorboardError, did_you_mean
from tumorboard.members.spec import MemberSpec
from tumorboard.schema import ANY_CASE, Record
from tumorboard.training.options import Augmentation, PreprocessOptions

Section = TypeVar("Section", bound=BaseModel)
PHANTOMS = "phantoms"
MAX_JOB_BYTES = 256_000
MAX_JOB_DEPTH = 20
MAX_JOB_VALUES = 50_000
_TEXT = "tag:yaml.org,2002:str"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = (
    r"(\d+(?:\.\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:rs?|ours?)?|d(?:ays?)?)\s*"
)


def _seconds(value: object) -> object:
    text = str(value).strip().lower()
    if not re.fullmatch(f"(?:{_DURATION})+", text):
        raise ValueError(f"'{value}' is not a duration. Give its unit, as in 90s, 10m or 1h30m")
    return sum(float(count) * _UNIT_SECONDS[unit[0]] for count, unit in re.findall(_DURATION, text))


def _member(value: object) -> object:
    return {"model": value} if isinstance(value, str) else value


def _text(value: object) -> object:
    return str(value) if isinstance(value, Path | int) else value


Location = Annotated[str, BeforeValidator(_text), Field(min_length=1)]


class Job(Record):
    data: Location | None = None
    store: Location = "tumorboard-store"
    task: Annotated[str | None, ANY_CASE] = None
    time_limit: Annotated[float, BeforeValidator(_seconds), Field(gt=0)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    members: Annotated[
        tuple[Annotated[MemberSpec, BeforeValidator(_member)], ...], Field(max_length=256)
    ] = ()
    reading: DataOptions = DataOptions()
    split: SplitOptions = SplitOptions()
    preprocess: PreprocessOptions = PreprocessOptions()
    augment: Augmentation = Augmentation()
    search: SearchOptions = SearchOptions()
    ensembles: Annotated[tuple[EnsembleSpec, ...], Field(max_length=256)] = ()
    """The first of each task is served, and the others are scored beside it."""
    scores: tuple[str, ...] = ()
    """Further columns for the table of results."""
    head_cases: Annotated[int, Field(ge=2)] = 3000
    """The most training cases that heads are fitted on."""
    folds: Annotated[int, Field(ge=1, le=20)] | None = None
    cross_validate: Annotated[int, Field(ge=2, le=20)] | None = None
    """Test on every patient, by doing the whole run once more for each of this many folds."""
    last_fit: bool | None = None
    """Whether the last steps also train on the validation patients."""
    start_from: Location | None = None
    """A bundle to fine-tune."""
    resume: bool = True
    checkpoint_every: Annotated[float, BeforeValidator(_seconds), Field(gt=0)] = 60.0
    tensorboard: Location | None = None
    show_cases: bool = False
    """Whether the bundle holds a small picture of each known case, for the web page."""

    def as_mapping(self) -> dict[str, Any]:
        """In the form that a job file has."""
        content = self.model_dump(mode="json", exclude_none=True)
        durations = content.keys() & {"time_limit", "checkpoint_every"}
        return content | {
            key: f"{content[key]:f}".rstrip("0").rstrip(".") + "s" for key in durations
        }


def load_job(
    file: str | Path | None = None, settings: Iterable[tuple[str, object]] | None = None
) -> Job:
    """A job file, if any, with dotted keys such as `split.test` set on top."""
    content = _read(Path(file)) if file else {}
    for key, value in settings or ():
        set_key(content, key, value)
    return validated(Job, _without_blanks(content), str(file or "job"))


def parse_setting(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    if not equals:
        raise TumorboardError(f"--set {text}: write KEY=VALUE, as in --set split.test=0.2")
    return key, value if _is_verbatim(key) else _parse(value, f"--set {key}")


def _is_verbatim(key: str) -> bool:
    """Patterns and paths are full of what means something else in YAML, such as `no` or `12:30`."""
    return key.endswith(("pattern", "file", "column")) or key in (
        "data",
        "store",
        "start_from",
        "tensorboard",
    )


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"'{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                if isinstance(value, yaml.ScalarNode) and not value.tag.endswith(":null"):
                    # YAML 1.1 takes 010 for eight.
                    octal = re.fullmatch(r"0\d+", value.value)
                    value.tag = _TEXT if _is_verbatim(key.value) or octal else value.tag
        return super().construct_mapping(node, deep)


# YAML 1.1 takes 1e-3 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def _parse(text: str | bytes, where: str) -> Any:
    try:
        _check_size(text, where)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        place, near = where, "its start"
        if mark := error.problem_mark:
            # The line's repr shows tabs and non-breaking spaces, which look like spaces.
            lines = (mark.buffer or "").rstrip("\0").split("\n")[max(0, mark.line - 1) :][:2]
            place = f"{where}, line {mark.line + 1}"
            near = " ".join(repr(line[:80]) for line in lines)
        raise TumorboardError(f"{place}: not valid YAML: {error.problem}, near {near}") from error
    except yaml.YAMLError as error:
        raise TumorboardError(f"{where}: not text that YAML allows. Save it as UTF-8.") from error
    except ValueError as error:
        raise TumorboardError(f"{where}: not valid YAML: {error}.") from error


def _check_size(text: str | bytes, where: str) -> None:
    """Counts values as if aliases were written out, before anything is built from them."""
    values = 0
    anchored: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            anchored[event.anchor] = MAX_JOB_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchored[anchor] = values - before
        values += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_JOB_DEPTH or values > MAX_JOB_VALUES:
            raise TumorboardError(
                f"{where}: a job may nest {MAX_JOB_DEPTH} deep and hold {MAX_JOB_VALUES:,} values."
            )


def _read(path: Path) -> dict[str, Any]:
    if path.is_dir():
        raise TumorboardError(f"{path}: is a folder, not a job file. Did you mean --data {path}?")
    try:
        with path.open("rb") as file:
            text = file.read(MAX_JOB_BYTES + 1)
    except OSError as error:
        raise TumorboardError(f"{path}: cannot read the job file: {error.strerror}.") from error
    if len(text) > MAX_JOB_BYTES:
        raise TumorboardError(f"{path}: a job file may have at most {MAX_JOB_BYTES:,} bytes.")
    content = _parse(text, str(path))
    if content is None:
        raise TumorboardError(f"{path}: the job file is empty. Write its keys, or leave it out.")
    if not isinstance(content, dict):
        raise TumorboardError(f"{path}: a job file is made of `key: value` lines, like `data: x`.")
    return content


def _without_blanks(content: dict[str, Any]) -> dict[str, Any]:
    """A section whose lines are all commented out is the same as none."""
    return {k: v for k, v in content.items() if v is not None or k not in Job.model_fields}


def set_key(content: dict[str, Any], key: str, value: object) -> None:
    *parents, last = key.split(".")
    holder: Any = content
    try:
        for part in parents:
            if isinstance(holder, list):
                holder[int(part)] = inner = _member(holder[int(part)])
            else:
                holder[part] = inner = holder.get(part) or {}
            holder = inner
        holder[int(last) if isinstance(holder, list) else last] = value
    except (ValueError, IndexError, TypeError, AttributeError) as error:
        raise TumorboardError(f"Cannot set {key}: the job has no such place.") from error


def validated(kind: type[Section], content: dict[str, Any], where: str) -> Section:
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        causes = dict.fromkeys(_explain(kind, detail) for detail in error.errors()[:10])
        raise TumorboardError("\n".join(f"{where}: {cause}" for cause in causes)) from error


def _explain(kind: type[BaseModel], detail: Mapping[str, Any]) -> str:
    place = ".".join(map(str, detail["loc"]))
    if detail["type"] == "extra_forbidden":
        *parents, key = detail["loc"]
        return f"unknown key '{place}'. {did_you_mean(str(key), _keys_under(kind, parents))}"
    return f"{place}: {detail['msg'].removeprefix('Value error, ')}."


def _keys_under(annotation: Any, path: Sequence[str | int]) -> list[str]:
    if inner := get_args(annotation):
        return [key for one in inner for key in _keys_under(one, path)]
    fields = getattr(annotation, "model_fields", {})
    for position, key in enumerate(path):
        if key in fields:
            return _keys_under(fields[key].annotation, path[position + 1 :])
    return list(fields)
