"""What a sandbox would share, and how."""

import contextlib
from typing import Any

from fusefs.views.sandbox.policy import OTHERWISE, Rule, Treatment
from fusefs.views.sandbox.spec import SandboxSpec
from fusefs.views.sandbox.startup import check_sandbox
from storagev5.keys.layout import Layout
from storagev5.publish.publisher import Publisher
from storagev5.volumes.protocol import show
from storagev5.volumes.roots import Root, open_volume

_NO_LOGIN = Rule(".credentials.json", Treatment.ABSENT, "the host's login; see --share-credentials")


def plan_sandbox(spec: SandboxSpec, root: Root) -> dict[str, Any]:
    """Changes nothing, and refuses what a start would refuse."""
    with contextlib.closing(open_volume(root)) as volume:
        sandbox = check_sandbox(spec, Publisher(volume, Layout(volume)))
        rules = [*sandbox.policy.rules, *([] if spec.share_credentials else [_NO_LOGIN]), OTHERWISE]
        return {
            "project": spec.project,
            "as": spec.shown_as,
            "root": volume.name,
            "configDir": spec.config_dir,
            "private": show(spec.private_root),
            "quota": spec.quota,
            "settingsLeftOut": sandbox.configuration.left_out_of_settings(),
            "policy": [
                {
                    "path": rule.pattern.replace("<project>", spec.shown_key),
                    "access": rule.treatment.value,
                    "what": rule.what,
                }
                for rule in rules
                if rule.what
            ],
        }
