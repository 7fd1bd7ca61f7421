import pytest
import yaml

from tumorboard.errors import TumorboardError
from tumorboard.job import load_job, parse_setting
from tumorboard.planning.checks import check_names

CLEAN = """data: scans
task: classify
time_limit: 10m
members:
  - model: resnet18
    learning_rate: 0.001
"""


def job_from(tmp_path, content, *settings):
    (tmp_path / "job.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_job(tmp_path / "job.yaml", map(parse_setting, settings))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("classify", "Classify"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("10m", "600 seconds") + "\nsplit:\n#  test: 0.3\n",
    ],
)
def test_a_job_as_people_save_it_is_the_clean_job(tmp_path, saved):
    assert job_from(tmp_path, saved) == job_from(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("membres: []", "unknown key 'membres'. Did you mean 'members'?"),
        ("members: [{model: a, epoch: 3}]", "'members.0.epoch'. Did you mean 'epochs'?"),
        ("split: {tset: 0.2}", "Did you mean 'test'?"),
        ("preprocess: {steps: [{step: median, sise: 3}]}", "Did you mean 'size'?"),
        ("preprocess: {steps: [medain]}", "'median'"),
        ("ensembles: [{rule: fixed, members: [a, b], weights: [1]}]", "one number for each"),
        ("time_limit: 10", "Give its unit"),
        ("seed: 1\nseed: 2", "line 2: not valid YAML: 'seed' is given twice"),
        ("data: [", "not valid YAML"),
        ("", "is empty"),
        ("data:\xa0scans\nseed: 1", r"data:\xa0scans"),
        ("members: [{model: a, name: ../b}]", "use up to 100"),
        ("- a list", "key: value"),
        (b"data: caf\xe9", "Save it as UTF-8"),
        ("a: " + "[" * 500, "may nest 20 deep"),
        ("a: &a [*a]", "may nest 20 deep"),
        ("#" * 300_000, "at most 256,000 bytes"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_wrong_job_is_refused_with_the_file_and_the_fix(tmp_path, content, message):
    with pytest.raises(TumorboardError, match=r"job\.yaml") as refusal:
        job_from(tmp_path, content)
    assert message in str(refusal.value)


def test_settings_reach_into_sections_and_members(tmp_path):
    settings = ("members.0.steps=7", "split.test=0.2", r"reading.patient_pattern=[ab](\d+): x")
    job = job_from(tmp_path, "members: [timm/resnet18]\ntime_limit: 1h30m", *settings)
    assert (job.members[0].steps, job.split.test, job.time_limit) == (7, 0.2, 5400)
    assert job.reading.patient_pattern == r"[ab](\d+): x"
    assert job_from(tmp_path, yaml.safe_dump(job.as_mapping())) == job
    with pytest.raises(TumorboardError, match="no such place"):
        job_from(tmp_path, CLEAN, "members.4.steps=1")


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("timm/resnet18.a1_in1", "Did you mean 'timm/resnet18.a1_in1k'?"),
        ("smp/Unett", "Did you mean 'smp/Unet'?"),
        ("monai/SegResnet", "Did you mean 'monai/SegResNet'?"),
        ("tim/resnet18", "Did you mean 'timm'?"),
        ({"model": "smp/FPN", "encoder": "resnet_34"}, "Did you mean 'resnet34'?"),
        ({"model": "smp/FPN", "encoder": "tu-resnt18"}, "Did you mean 'tu-resnet18'?"),
        ({"model": "smp/FPN", "task": "classify"}, "cannot classify"),
        ({"model": "resnet18", "task": "clasify"}, "Did you mean 'classify'?"),
        ({"model": "monai/UNet", "pretrained": True}, "has no pretrained weights"),
        ({"model": "resnet18", "heads": ["smv"]}, "Did you mean 'head/svm'?"),
        ({"model": "head/knn", "inputs": ["textur"]}, "Did you mean 'texture'?"),
        ({"model": "resnet18", "fuzzy": True}, "takes no `fuzzy`"),
        ({"model": "resnet18", "tune": {"learning_rat": [1]}}, "Did you mean 'learning_rate'?"),
        ({"model": "smp/FPN", "tune": {"encoder": ["resnet_34"]}}, "Did you mean 'resnet34'?"),
        ("support.tiny_models:tini", "Did you mean 'tiny'?"),
        ("nowhere.py:make", "could not load 'nowhere.py'"),
    ],
    ids=str,
)
def test_a_wrong_model_name_gets_the_nearest_right_one(member, message):
    with pytest.raises(TumorboardError) as refusal:
        check_names(load_job(None, [("members", [member])]))
    assert message in str(refusal.value)


def test_the_jobs_that_ship_are_valid_and_can_be_run_as_commands(request):
    files = list((request.config.rootpath / "jobs").glob("*.yaml"))
    assert files
    for file in files:
        check_names(load_job(file))
        assert file.read_text().startswith("#!/usr/bin/env -S tumorboard train\n")
        assert file.stat().st_mode & 0o100


@pytest.mark.parametrize("name", ["0123", "2024_01", "12:30", "no", "1e3"])
def test_a_folder_keeps_its_name_where_yaml_would_see_a_number_or_a_truth_value(tmp_path, name):
    (tmp_path / "job.yaml").write_text(f"data: {name}\nseed: 010\n")
    job = load_job(tmp_path / "job.yaml")
    assert (job.data, job.seed) == (name, 10)
