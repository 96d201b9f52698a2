import json
from pathlib import Path

from fusefs.views.demo import write_demo
from storagev5.keys.declarations import NAMESPACES
from tests.support.layouts import Site


def test_the_demo_fills_every_namespace_with_files_that_parse(tmp_path):
    with Site(Path(write_demo(str(tmp_path)))) as site:
        keys = {mount: site.host(path) for mount, path, _ in site.layout.walk("")}
    assert {mount.partition("/")[0] for mount in keys} == set(NAMESPACES)
    assert any(mount.startswith("settings/project/") for mount in keys)
    for mount, path in keys.items():
        assert path.is_relative_to(tmp_path)
        if mount.endswith(".json"):
            json.loads(path.read_text())
        if mount.startswith("transcript/"):
            messages = [
                record for record in map(json.loads, path.read_text().splitlines()) if "uuid" in record
            ]
            assert [each["parentUuid"] for each in messages] == [None, *(m["uuid"] for m in messages[:-1])]
