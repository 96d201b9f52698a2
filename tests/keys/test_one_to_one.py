import json

import pytest
from hypothesis import given, settings

from storagev5.errors import InvalidKey
from storagev5.keys import key_from_json, parse_key
from storagev5.keys.declarations import NAMESPACES
from storagev5.keys.models import MODELS
from storagev5.keys.parsing import from_mount_path
from tests.support.key_strategies import SHAPES, disk_paths, filled_shapes, mount_paths
from tests.support.layouts import Site
from tests.support.namespace_samples import SAMPLES, project_samples

many = settings(max_examples=1000)


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("root")) as site:
        yield site.layout


def test_the_samples_cover_all_32_namespaces():
    assert len(NAMESPACES) == 32
    assert {sample.namespace for sample in SAMPLES} == set(NAMESPACES)


@pytest.mark.parametrize(("mount", "disk"), SAMPLES)
def test_a_sample_converts_every_way(layout, mount, disk):
    key, path = parse_key(mount), tuple(disk.split("/"))
    assert str(key) == key.mount_path == mount
    assert layout.locate(key) == layout.locate(mount) == path
    assert layout.mount_path_of(path) == mount
    assert key_from_json(json.loads(key.model_dump_json())) == key


def test_project_keys_lie_in_the_project(site, tmp_path):
    project = tmp_path / "shop"
    for mount, disk in project_samples(site.add_projects(project)):
        path = site.layout.locate(mount)
        assert site.host(path) == project / disk
        assert site.layout.mount_path_of(path) == mount


def test_each_model_has_exactly_the_declared_fields():
    assert MODELS.keys() == NAMESPACES.keys()
    for name, model in MODELS.items():
        declared = set().union(*(shape.fields for shape in NAMESPACES[name].shapes))
        assert set(model.model_fields) - {"namespace"} == declared


@many
@given(filled_shapes())
def test_from_a_key(layout, filled):
    shape, values = filled
    try:
        key = MODELS[shape.namespace](**shape.fixed, **values)
    except InvalidKey:
        assert shape.key_fault(values)
        return
    assert parse_key(key.mount_path) == key
    assert layout.mount_path_of(layout.locate(key)) == key.mount_path


@many
@given(mount_paths)
def test_from_a_mount_path(layout, mount_path):
    try:
        path = layout.locate(mount_path)
    except InvalidKey:
        with pytest.raises(InvalidKey):
            parse_key(mount_path)
        return
    assert layout.mount_path_of(path) == parse_key(mount_path).mount_path == mount_path


@many
@given(disk_paths)
def test_from_a_disk_path(layout, path):
    segments = layout.anchors.from_volume(path)
    fitting = [
        shape
        for shape in SHAPES
        if (values := shape.disk.match(segments)) is not None and shape.key_fault(values) is None
    ]
    mount_path = layout.mount_path_of(path)
    assert fitting == ([from_mount_path(mount_path).shape] if mount_path else [])
    assert mount_path is None or layout.locate(mount_path) == path
