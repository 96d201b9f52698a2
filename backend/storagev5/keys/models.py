"""The keys as typed, frozen models. They give each field its type; the rules are the declarations'."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, ValidationError, model_serializer

from storagev5.errors import InvalidKey
from storagev5.keys import parsing
from storagev5.keys.rules import quote
from storagev5.keys.scopes import Scope, parse_scope
from storagev5.keys.shapes import camel_case
from storagev5.text import printable

RelPath = tuple[str, ...]


def _set_only(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, False, (), [])}


class Key(BaseModel):
    """Names one value or stream. A key that breaks a rule cannot be made: `InvalidKey` says why."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        alias_generator=camel_case,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    namespace: str

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(camel_case(str(step)) for step in first["loc"])
            raise InvalidKey(printable(f"bad {type(self).__name__}: {field}: {first['msg']}")) from None
        self._parsed()

    def _parsed(self) -> parsing.Parsed:
        fields = _set_only(self.__dict__)
        return parsing.from_fields(fields.pop("namespace"), fields)

    @property
    def mount_path(self) -> str:
        return self._parsed().mount_path

    def __str__(self) -> str:
        return self.mount_path

    @model_serializer(mode="wrap")
    def _without_absent_fields(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return _set_only(dump(self))


class AgentMemoryKey(Key):
    namespace: Literal["agentMemory"] = "agentMemory"
    layer: Literal["user", "project", "local"]
    project_key: str | None = None
    agent_type: str
    rel_path: RelPath


class BridgePointerKey(Key):
    namespace: Literal["bridgePointer"] = "bridgePointer"
    project_key: str


class CacheKey(Key):
    namespace: Literal["cache"] = "cache"
    store: str
    id: str


class DaemonKey(Key):
    namespace: Literal["daemon"] = "daemon"
    rel_path: RelPath


class FeedbackDraftKey(Key):
    namespace: Literal["feedbackDraft"] = "feedbackDraft"
    draft_id: str


class FileHistoryKey(Key):
    namespace: Literal["fileHistory"] = "fileHistory"
    session_id: str
    backup_file_name: str


class GlobalConfigKey(Key):
    namespace: Literal["globalConfig"] = "globalConfig"
    kind: Literal["backup", "corrupted"] | None = None
    stamp: str | None = None


class HistoryKey(Key):
    namespace: Literal["history"] = "history"


class IdentityKey(Key):
    namespace: Literal["identity"] = "identity"


class JobKey(Key):
    namespace: Literal["job"] = "job"
    job_id: str
    rel_path: RelPath


class JobTimelineKey(Key):
    namespace: Literal["jobTimeline"] = "jobTimeline"
    job_id: str


class JobsRootKey(Key):
    namespace: Literal["jobsRoot"] = "jobsRoot"
    file: Literal["pins"] | None = None
    draft_key: str | None = None


class LogKey(Key):
    namespace: Literal["log"] = "log"
    session_id: str
    channel: Literal["debug", "telemetry", "apiDump"]
    agent_id: str | None = None
    run_id: str | None = None


class MailboxKey(Key):
    namespace: Literal["mailbox"] = "mailbox"
    team: str
    teammate: str


class MarketplaceCacheKey(Key):
    namespace: Literal["marketplaceCache"] = "marketplaceCache"
    marketplace: str
    form: Literal["manifest", "catalog"]


class MemoryKey(Key):
    namespace: Literal["memory"] = "memory"
    project_key: str
    rel_path: RelPath


class PasteKey(Key):
    namespace: Literal["paste"] = "paste"
    id: str


class PlanKey(Key):
    namespace: Literal["plan"] = "plan"
    name: str


class PluginCacheKey(Key):
    namespace: Literal["pluginCache"] = "pluginCache"
    marketplace: str
    plugin: str
    version: str
    rel_path: RelPath


class PluginRegistryKey(Key):
    namespace: Literal["pluginRegistry"] = "pluginRegistry"
    file: Literal["installed", "marketplaces", "flagged", "catalog", "inUseSweep"]


class RecordingKey(Key):
    namespace: Literal["recording"] = "recording"
    project_key: str
    session_id: str
    stamp: str


class ScratchKey(Key):
    namespace: Literal["scratch"] = "scratch"
    session_id: str
    rel_path: RelPath


class SessionKey(Key):
    namespace: Literal["session"] = "session"
    file: str


class SessionAliasesKey(Key):
    namespace: Literal["sessionAliases"] = "sessionAliases"
    project_key: str


class SessionLogKey(Key):
    namespace: Literal["sessionLog"] = "sessionLog"
    project_key: str
    year: str
    month: str
    day: str
    log_name: str


class SettingsKey(Key):
    namespace: Literal["settings"] = "settings"
    layer: Literal["user", "project", "local"]
    project_key: str | None = None
    consent_root_key: str | None = None


class SidecarKey(Key):
    namespace: Literal["sidecar"] = "sidecar"
    project_key: str
    session_id: str
    rel_path: RelPath


class StateKey(Key):
    namespace: Literal["state"] = "state"
    id: str


class TaskKey(Key):
    namespace: Literal["task"] = "task"
    list_id: str
    task_id: str | None = None
    meta: bool = False
    high_water_mark: bool = False


class TeamKey(Key):
    namespace: Literal["team"] = "team"
    team: str


class TranscriptKey(Key):
    namespace: Literal["transcript"] = "transcript"
    project_key: str
    session_id: str
    agent_id: str | None = None
    agent_rel_path: RelPath = ()
    journal: bool = False


class UserConfigDirKey(Key):
    namespace: Literal["userConfigDir"] = "userConfigDir"
    dir: str
    rel_path: RelPath


MODELS: dict[str, type[Key]] = {
    model.model_fields["namespace"].default: model for model in Key.__subclasses__()
}


def parse_key(mount_path: str) -> Key:
    """The key with this path in the mount, such as `settings/user.json`."""
    shape, values = parsing.from_mount_path(mount_path)
    return MODELS[shape.namespace].model_construct(**values, **dict[str, Any](shape.fixed))


def key_from_json(obj: object) -> Key:
    """The key for a decoded JSON object, such as `{"namespace": "plan", "name": "launch"}`."""
    if not isinstance(obj, Mapping) or not isinstance(name := obj.get("namespace"), str):
        raise InvalidKey(f"{quote(repr(obj))} is no key: give an object with a namespace")
    return MODELS[parsing.namespace_named(name).name](**{str(field): value for field, value in obj.items()})


def parse_key_or_scope(mount_path: str) -> Key | Scope:
    """In a free-form tree a path can be either: it is then a key, unless it ends in a slash."""
    try:
        return parse_key(mount_path)
    except InvalidKey as no_key:
        try:
            return parse_scope(mount_path)
        except InvalidKey:
            if mount_path.endswith("/") or "/" not in mount_path:
                raise
            raise no_key from None
