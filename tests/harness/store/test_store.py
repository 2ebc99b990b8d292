import gzip
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import baseline, record

from perfsuite import Work
from perfsuite.errors import FileError
from perfsuite.judge.gate import Policy, decide
from perfsuite.model.baselines import record_from
from perfsuite.model.runs import Run
from perfsuite.store.baselines import BaselineFolder
from perfsuite.store.parsing import parse_json
from perfsuite.store.runs import read_run, write_run


def case(old=None, **fields):
    return decide(record(**fields), old, Policy())


def entries(root):
    return BaselineFolder(root).entries("gpu", "m")


@pytest.fixture
def file(tmp_path):
    BaselineFolder(tmp_path).record([case(test="test_b[µ]"), case(test="test_a")])
    return tmp_path / "gpu" / "m.json"


def test_a_file_is_versioned_and_sorted(file):
    document = json.loads(file.read_bytes())
    assert (document["format"], document["version"]) == ("perfsuite-baselines", 2)
    assert list(document["cases"]) == ["m::test_a", "m::test_b[µ]"]


def test_an_update_leaves_the_other_entries_lines_alone(file, tmp_path):
    before = file.read_text("utf-8").splitlines()
    BaselineFolder(tmp_path).record([case(test="test_aa")])
    after = iter(file.read_text("utf-8").splitlines())
    assert all(line in after for line in before)


def test_a_new_card_joins_and_an_accepted_change_retires_the_others(tmp_path):
    BaselineFolder(tmp_path).record([case()])
    BaselineFolder(tmp_path).record([case(baseline(), card="card-b")])
    assert list(entries(tmp_path)["m::test_it"].cards) == ["card-a", "card-b"]
    BaselineFolder(tmp_path).record([case(baseline(), card="card-c", time_us=200)])
    assert list(entries(tmp_path)["m::test_it"].cards) == ["card-c"]


def test_a_users_card_replaces_shipped_ones(tmp_path):
    BaselineFolder(tmp_path).record([case()], shipped=True)
    BaselineFolder(tmp_path).record([case(baseline(shipped=True), card="card-b")])
    entry = entries(tmp_path)["m::test_it"]
    assert (entry.shipped, list(entry.cards)) == (False, ["card-b"])


def test_updates_at_once_drop_nothing(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: BaselineFolder(tmp_path).record([case(test=f"t{n}")]), range(8)))
    assert len(entries(tmp_path)) == 8


def test_a_full_disk_leaves_the_file_whole(file, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = file.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match="no space left"):
        BaselineFolder(tmp_path).record([case(test="test_c")])
    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(file, tmp_path, encoding):
    before = entries(tmp_path)
    backwards = json.loads(file.read_bytes(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    text = json.dumps(backwards, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    file.write_bytes(text.encode(encoding))
    assert entries(tmp_path) == before


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "it is empty"),
        (lambda text: text[:200], "cut short"),
        (lambda text: f"<<<<<<< ours\n{text}", "merge-conflict markers"),
        (lambda text: text.replace('"rounds_us": [', '"rounds_us": [NaN, '), "holds NaN"),
        (lambda text: text.replace('"rounds_us": [', '"rounds_us": [1e999, '), "holds 1e999"),
        (
            lambda text: text.replace('"rounds_us": [', '"rounds_us": [-1, '),
            r"expected `float` > 0.0 .*rounds_us\[0\]",
        ),
        (lambda text: text.replace('"version": 2', '"version": 3'), "upgrade perfsuite"),
        (lambda text: text.replace("test_b[µ]", "test_a"), "'m::test_a' twice"),
        (lambda text: text.replace('"inputs"', '"imputs"'), "unknown field `imputs`"),
        (lambda text: text.replace('"inputs": "float32[8]",', ""), "test_a, .* field `inputs`"),
        (lambda text: text.replace('"float32[8]"', "8"), "expected `str`, got `int` .*inputs"),
        (lambda text: text.replace("::test_b[µ]", r"\u003a:test_a"), "'m::test_a' twice"),
        (lambda text: "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (lambda text: "name,time_us\na,1\n", "looks like CSV, not JSON .*'name,time_us'"),
        (lambda text: '"name";"time"\n"a";1\n', "looks like CSV"),
        (lambda text: "<html>\n", "it is not JSON .*'<html>'"),
        (lambda text: "[pytest]\n", "it is not JSON"),
        (lambda text: "Sorry, not found", "it is not JSON"),
        (lambda text: text + text, "not valid JSON .*extra data"),
        (lambda text: text.replace('"inputs"', "inputs"), r"not valid JSON \(line"),
        (lambda text: "[" * 100 + "]" * 100, "not a perfsuite-baselines file"),
        (lambda text: "[]", "not a perfsuite-baselines file"),
        (lambda text: "[" * 10**6, "nested too deeply"),
    ],
)
def test_a_damaged_file_is_an_error_and_is_not_overwritten(file, tmp_path, damage, cause):
    damaged = damage(file.read_text("utf-8"))
    file.write_text(damaged, "utf-8")
    for action in (entries, lambda root: BaselineFolder(root).record([case()])):
        with pytest.raises(FileError, match=cause) as error:
            action(tmp_path)
        assert str(file) in str(error.value)
    assert file.read_text("utf-8") == damaged


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_that_ends_anywhere_is_cut_short(file, encoding):
    data = file.read_text("utf-8").rstrip().encode(encoding)
    for length in range(4, len(data)):
        with pytest.raises(FileError, match="cut short"):
            parse_json(data[:length], file)


def test_a_compressed_file_is_not_cut_short(file, tmp_path):
    file.write_bytes(gzip.compress(file.read_bytes()))
    with pytest.raises(FileError, match="it is not JSON, nor any text"):
        entries(tmp_path)


@pytest.mark.parametrize("card", ["../../outside", "", "x" * 300, "\ud800"])
def test_an_added_gpu_stays_in_its_folder_whatever_its_id(tmp_path, card):
    BaselineFolder(tmp_path).record([case()])
    BaselineFolder(tmp_path).record([case(baseline(), card=card)])
    assert set(entries(tmp_path)["m::test_it"].cards) == {"card-a", card}
    assert {path.parent.name for path in tmp_path.rglob("*.json")} == {"gpu", "m.gpus"}
    assert BaselineFolder(tmp_path).modules("gpu") == ["m"]


def test_an_observation_keeps_its_procedure(tmp_path):
    BaselineFolder(tmp_path).record([case(procedure=7)])
    subject = {"module": "m", "test": "test_it", "name": None, "device": "gpu"}
    assert record_from(entries(tmp_path)["m::test_it"], "card-a", **subject).procedure == 7


def test_a_huge_file_is_refused_unread(file, tmp_path):
    os.truncate(file, 2**40)  # sparse, and far more than could be read
    with pytest.raises(FileError, match="larger than 256 MB"):
        entries(tmp_path)


def test_a_broken_link_is_not_a_missing_baseline(file, tmp_path):
    file.unlink()
    file.symlink_to("nowhere")
    with pytest.raises(FileError):
        entries(tmp_path)


@given(st.text(min_size=1), st.floats(0.01, 1e9))
def test_a_run_survives_its_file(tmp_path_factory, name, time_us):
    path = tmp_path_factory.getbasetemp() / "round-trip.json"
    run = Run((case(baseline(), name=name, time_us=time_us, work=Work(2, 4.5, "tf32")),))
    write_run(path, run)
    assert read_run(path) == run
