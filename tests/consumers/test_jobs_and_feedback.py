import json

import pytest

from storagev5.consumers.feedback import FeedbackDrafts
from storagev5.consumers.jobs import Jobs
from storagev5.errors import Refused


def test_at_the_cap_only_pins_of_vanished_jobs_give_way(store, put):
    jobs = Jobs(store, max_pins=2)
    for job in "ab":
        put(f"jobs/{job}/state.json", {})
    for job in ("a", "gone", "a", "b"):
        jobs.pin(job)
    assert jobs.pins() == ["a", "b"]
    with pytest.raises(Refused, match="at most 2"):
        jobs.pin("c")
    jobs.unpin("a")
    assert jobs.pins() == ["b"]


def test_healing_pins_keeps_a_copy_of_what_is_malformed(store, put, earlier_versions):
    put("jobs/a/state.json", {})
    path = put("jobs/pins.json", ["a", {"odd": 1}, "a", "gone"])
    before = path.read_bytes()
    Jobs(store).heal_pins()
    assert (json.loads(path.read_bytes()), earlier_versions()) == (["a"], [before])


def test_a_job_draft_is_made_read_and_deleted(store, root):
    jobs = Jobs(store)
    key = jobs.create_draft("do it")
    assert (jobs.drafts(), jobs.read_draft(key)) == ([key], "do it")
    assert (root / f"jobs/.draft-{key}").read_text() == "do it"
    assert jobs.delete_draft(key)
    assert jobs.drafts() == []


def test_a_timeline_goes_on_after_a_torn_record(store, put):
    put("jobs/a/timeline.jsonl", b'{"state":"queued"}\r\n{"sta')
    jobs = Jobs(store)
    jobs.record("a", {"state": "done"})
    assert list(jobs.timeline("a", backward=True)) == [{"state": "done"}, {"state": "queued"}]
    assert list(jobs.timeline("unknown")) == []


def test_feedback_drafts_are_paged_and_read_in_batches(store, put, earlier_versions):
    drafts = FeedbackDrafts(store)
    put("feedback/drafts/a.json", {"future": 1})
    put("feedback/drafts/b.json", b"{broken")
    assert list(drafts.read_many("abz")) == ["a"]
    for name in "abc":
        drafts.save(name, {"text": name})
    first = drafts.page(limit=2)
    assert first.drafts == {"a": {"future": 1, "text": "a"}, "b": {"text": "b"}}
    assert drafts.page(first.after, limit=2) == ({"c": {"text": "c"}}, None)
    assert earlier_versions() == [b"{broken"]
    assert drafts.delete("c")
