import collections
import json

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfops
from tfops.base import structure
from tfops.savedmodel import nest_file

Pair = collections.namedtuple("Pair", "left right")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

VERSION_1 = """{"version": 1, "inputs": ["x", null], "outputs": {"tuple": [
    {"dict": [["a", "output_0_a"], [7, {"list": []}]]},
    {"namedtuple": [null, "output_1_right"], "name": "Pair", "fields": ["left", "right"]}]}}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    tfops.export(lambda x, _: ({"a": x, 7: []}, Pair(None, -x)), path, 1.0, None)
    assert json.loads((path / nest_file.LOCATION).read_text()) == json.loads(VERSION_1) | {"version": 2}
    return path


def read(folder, content):
    (folder / nest_file.LOCATION).write_bytes(content)
    return nest_file.read(folder, "serving_default", ["x"], ["output_0_a", "output_1_right"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_keeps_opening(folder, encoding):
    (folder / nest_file.LOCATION).write_text(VERSION_1, encoding=encoding, newline="\r\n")
    assert tfops.load(folder)(2.0, None) == ({"a": 2, 7: []}, (None, -2))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is damaged"),
        (VERSION_1[:50], "is damaged"),
        ("[]", "must hold a version, inputs and outputs"),
        ('{"version": 4}', "has format version 4 .* upgrade tfops"),
        (VERSION_1.replace('"x"', '"y"'), r"it names \['y'\], but the signature has \['x'\]"),
        (VERSION_1.replace('"tuple"', '"set"'), "is not a nest"),
        (VERSION_1.replace('"x"', '{"list": [' * 101 + '"x"' + "]}" * 101), "deeper than 100"),
        ("[" * 100_000, "deeper than 100"),
    ],
    ids=["empty", "truncated", "no object", "newer", "other keys", "unknown kind", "deep", "very deep"],
)
def test_a_damaged_or_newer_file_is_named(folder, content, message):
    (folder / nest_file.LOCATION).write_text(content)
    with pytest.raises(ValueError, match=f"tfops_nest.json .*{message}"):
        tfops.load(folder)


def test_load_explains_a_folder_that_export_did_not_write(tmp_path):
    with pytest.raises(FileNotFoundError, match="no SavedModel"):
        tfops.load(tmp_path)
    tf.saved_model.save(tf.Module(), str(tmp_path))
    with pytest.raises(ValueError, match=r"tf\.saved_model\.load"):
        tfops.load(tmp_path)


nests = st.recursive(
    st.none() | st.just(0),
    lambda nest: (
        st.lists(nest, max_size=3)
        | st.lists(nest, max_size=3).map(tuple)
        | st.builds(Pair, nest, nest)
        | st.dictionaries(st.text(max_size=3) | st.integers(), nest, max_size=3)
    ),
    max_leaves=8,
)


@seeded
@given(nest=nests)
def test_any_layout_survives_the_file(folder, nest):
    layout = structure.output_layout(nest)
    nest_file.write(folder, {"other": ((), layout)})
    assert repr(nest_file.read(folder, "other", [], structure.leaves(layout).values())) == repr(((), layout))


words = st.sampled_from(["tuple", "list", "dict", "namedtuple", "name", "fields", "x", "output_0_a", "class", ""])
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | words,
    lambda node: st.lists(node, max_size=3) | st.dictionaries(words, node, max_size=3),
    max_leaves=10,
).map(lambda node: json.dumps({"version": 1, "inputs": ["x"], "outputs": node}).encode())
edited_files = st.builds(
    lambda start, length, new: VERSION_1.encode()[:start] + new + VERSION_1.encode()[start + length :],
    st.integers(0, len(VERSION_1)),
    st.integers(0, 12),
    st.binary(max_size=3),
)


@seeded
@given(content=documents | edited_files)
def test_any_content_gives_the_signature_or_a_clear_error(folder, content):
    try:
        outcome = sorted(structure.leaves(read(folder, content)).values())
    except ValueError as error:
        outcome = str(error)
    assert outcome == ["output_0_a", "output_1_right", "x"] or "the nest file" in outcome
