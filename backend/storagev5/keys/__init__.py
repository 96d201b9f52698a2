"""Typed keys and scopes. The models load on first use, so that the mount starts without pydantic."""

from typing import TYPE_CHECKING

from storagev5.keys.scopes import Scope, parse_scope

if TYPE_CHECKING:
    from storagev5.keys.models import (
        AgentMemoryKey,
        BridgePointerKey,
        CacheKey,
        DaemonKey,
        FeedbackDraftKey,
        FileHistoryKey,
        GlobalConfigKey,
        HistoryKey,
        IdentityKey,
        JobKey,
        JobsRootKey,
        JobTimelineKey,
        Key,
        LogKey,
        MailboxKey,
        MarketplaceCacheKey,
        MemoryKey,
        PasteKey,
        PlanKey,
        PluginCacheKey,
        PluginRegistryKey,
        RecordingKey,
        ScratchKey,
        SessionAliasesKey,
        SessionKey,
        SessionLogKey,
        SettingsKey,
        SidecarKey,
        StateKey,
        TaskKey,
        TeamKey,
        TranscriptKey,
        UserConfigDirKey,
        key_from_json,
        parse_key,
        parse_key_or_scope,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from storagev5.keys import models

        globals()[name] = getattr(models, name)
        return globals()[name]


__all__ = [
    "AgentMemoryKey",
    "BridgePointerKey",
    "CacheKey",
    "DaemonKey",
    "FeedbackDraftKey",
    "FileHistoryKey",
    "GlobalConfigKey",
    "HistoryKey",
    "IdentityKey",
    "JobKey",
    "JobTimelineKey",
    "JobsRootKey",
    "Key",
    "LogKey",
    "MailboxKey",
    "MarketplaceCacheKey",
    "MemoryKey",
    "PasteKey",
    "PlanKey",
    "PluginCacheKey",
    "PluginRegistryKey",
    "RecordingKey",
    "Scope",
    "ScratchKey",
    "SessionAliasesKey",
    "SessionKey",
    "SessionLogKey",
    "SettingsKey",
    "SidecarKey",
    "StateKey",
    "TaskKey",
    "TeamKey",
    "TranscriptKey",
    "UserConfigDirKey",
    "key_from_json",
    "parse_key",
    "parse_key_or_scope",
    "parse_scope",
]
