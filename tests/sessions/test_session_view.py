"""The `.sessions` tree and its Markdown, without a mount."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fusefs.views.sessions import SessionsView, quoting
from fusefs.views.sessions.names import file_name
from fusefs.views.tree import Directory
from storagev5 import undo
from storagev5.keys.rules import segment_fault
from tests.sessions.logs import (
    SESSION,
    START,
    append_log,
    custom_title,
    lines,
    padding,
    prompt,
    reply,
    write_log,
)

NAME = f"{file_name(START, 'hello', '11111111')}"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    "```",
    "`",
    "~~~",
    "\n",
    "\r",
    "# ",
    "- ",
    "1. ",
    "===",
    "    ",
    "<b>",
    "</details>",
    "![a](b)",
    "&lt;",
]
HOSTILE = st.lists(st.sampled_from([*PIECES, "*a*", "\x1b[2J", "\u202e", "\ud800", "\\", "../", "a"])).map(
    "".join
)


class Browser:
    def __init__(self, store):
        self.view, self.reader = SessionsView(store.publisher), store.volume

    def find(self, *names):
        entry = self.view.directory(self.reader)
        for name in names:
            entry = entry and entry.lookup(name, self.reader)
        return entry

    def names(self, *names):
        return sorted(self.find(*names).entries(self.reader))

    def text(self, *names):
        return self.find(*names).render().decode()


@pytest.fixture
def browser(disk):
    return Browser(disk)


def test_a_session_reads_as_a_conversation(browser, log):
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "ls <x>"}}
    result = prompt([{"type": "tool_result", "tool_use_id": "t", "content": "a.txt", "is_error": True}])
    write_log(log, [prompt("hello"), reply([call]), result, b"\n{torn\n", reply("**Done**")])
    assert browser.names("-work") == [NAME] and re.fullmatch(r"2026-01-0. hello 11111111\.md", NAME)
    text = re.sub(r", 2026-.*", "", browser.text("-work", NAME))
    assert text.startswith(f"# hello\n\n- Session: {SESSION}\n")
    assert text[text.index("## User") :] == (
        "## User\n\nhello\n\n## Assistant\n\n"
        "<details><summary>Bash: ls &lt;x&gt;</summary>\n\n```text\ncommand: ls <x>\n```\n\n</details>\n\n"
        "<details><summary>Error from Bash</summary>\n\n```text\na.txt\n```\n\n</details>\n\n"
        "> **Line 5 is not a JSON record.**\n\n"
        "<details><summary>How it starts</summary>\n\n```text\n{torn\n```\n\n</details>\n\n"
        "```markdown\n**Done**\n```\n\n"
    )


def test_commands_read_as_they_were_typed_and_their_output_is_folded(browser, log):
    said = [
        "<bash-input> ls</bash-input>",
        "<bash-stdout>\x1b[1;31ma.txt\x1b[0m\x1b[2J</bash-stdout><bash-stderr></bash-stderr>",
        "<command-name>/model</command-name>\n <command-message>x</command-message>"
        "<command-args>opus</command-args>",
        "<local-command-stdout></local-command-stdout>",
        "<ide_selection></details></ide_selection>\nexplain",
        "<bash-input>never closed",
    ]
    write_log(log, map(prompt, said))
    text = re.sub(r", 2026-.*", "", browser.text("-work", NAME))
    assert text.startswith("# ! ls\n") and text[text.index("## User") :] == (
        "## User\n\n! ls\n\n"
        "<details><summary>Output</summary>\n\n```text\na.txt\\x1b[2J\n```\n\n</details>\n\n"
        "## User\n\n/model opus\n\n"
        "## User\n\nexplain\n\n"
        "<details><summary>Context</summary>\n\n```text\n</details>\n```\n\n</details>\n\n"
        "## User\n\n```markdown\n<bash-input>never closed\n```\n\n"
    )


def test_a_slash_command_that_is_recorded_as_a_system_line_is_shown(browser, log):
    command = {"type": "system", "subtype": "local_command", "content": "<command-name>/cost</command-name>"}
    write_log(log, [prompt("hello"), command])
    assert browser.text("-work", NAME).endswith("## User\n\n/cost\n\n")


@given(HOSTILE)
def test_text_stays_text(text):
    document = (
        f"# {quoting.inline(text)}\n\n{quoting.prose(text)}{quoting.folded(text, quoting.fenced(text))}"
    )
    page = MARKDOWN.render(document)
    assert set(re.findall(r"<(\w+)", page)) <= {"h1", "p", "pre", "code", "details", "summary"}
    assert [page.count(tag) for tag in ("<h1>", "<details>", "</details>")] == [1, 1, 1]
    assert page.endswith("</details>\n") and document.replace("\n", "").isprintable()


@given(HOSTILE | st.text() | st.just("😀" * 500))
def test_any_title_gives_a_safe_name(title):
    name = file_name(START, title, "a" * 120)
    assert segment_fault(name) is None and name.isprintable() and not set(name) & set('<>:"|?*$`')


def test_a_live_session_costs_its_tail_and_keeps_its_old_name(browser, disk, log, reads):
    write_log(log, [prompt("hello"), padding(2_000_000)])
    earlier = browser.find("-work", NAME)
    first = earlier.render()
    reads.clear()
    addition = lines([custom_title("renamed"), reply("the latest")])
    for piece in (addition[:-30], addition[-30:-1], addition[-1:]):
        append_log(log, [piece])
        text = browser.text("-work", NAME)
        assert ("is unfinished" in text) == (piece == addition[:-30])
    assert sum(reads) < 250_000
    assert text == Browser(disk).text("-work", NAME) and text.endswith("the latest\n\n")
    assert browser.names("-work") == [NAME.replace("hello", "renamed")]
    assert NAME in browser.find("-work").names_for(log.name)
    assert earlier.render() == first


def test_a_rewrite_is_rendered_anew(browser, log):
    for word in ("one", "two"):
        write_log(log, [prompt("hello"), padding(), reply(word), padding()])
        assert browser.text("-work", NAME).endswith(f"{word}\n\n")


def test_a_listing_renders_nothing_and_a_lookup_reads_one_transcript(browser, disk, log, reads, monkeypatch):
    write_log(log, [prompt("hello")])
    for number in range(20):
        write_log(log.with_name(f"{number:08}.jsonl"), [prompt("other"), padding()])
    assert browser.find("-work", NAME) and sum(reads) < 2000
    assert (
        browser.find("-work", f".{NAME}.swp") is browser.find("-work", NAME.replace("111.", "112.")) is None
    )
    monkeypatch.setattr("fusefs.views.sessions.renderings.Renderings.render", None)
    assert len(browser.names("-work")) == 21


def test_the_top_loads_nothing_heavy(root, log):
    write_log(log, [prompt("hello")])
    program = (
        "import sys, storagev5; from fusefs.views.sessions import SessionsView as V;"
        "s = storagev5.open_store(sys.argv[1]); print(*V(s.publisher).directory(s.volume).entries(s.volume));"
        "print([m for m in sys.modules if m.startswith(('pydantic', 'storagev5.domains'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", program, root], text=True) == "-work\n[]\n"


def test_sessions_with_one_short_id_stay_apart(browser, log):
    write_log(log, [prompt("hello"), reply("first")])
    assert browser.names("-work") == [NAME]
    write_log(log.with_name("11111111-twin.jsonl"), [prompt("hello"), reply("second")])
    endings = [browser.text("-work", name).split()[-1] for name in [*browser.names("-work"), NAME]]
    assert endings == ["first", "second", "first"]


def links(text):
    inline = (child for token in MARKDOWN.parse(text) for child in token.children or ())
    return [unquote(token.attrs["href"]).split("/") for token in inline if token.type == "link_open"]


def test_links_lead_to_subagents_of_old_and_new_clients(browser, log):
    write_log(log, [prompt("hello"), prompt([{"type": "tool_result"}], toolUseResult={"agentId": "old"})])
    write_log(log.with_name("agent-old.jsonl"), [reply("beside", isSidechain=True, sessionId=SESSION)])
    version = browser.find("-work", NAME).stat.version
    write_log(log.with_suffix("") / "subagents/run/agent-new.jsonl", [reply("nested")])
    assert browser.find("-work", NAME).stat.version != version
    targets = links(browser.text("-work", NAME))
    assert [browser.text("-work", *target).split()[-1] for target in targets] == ["beside", "nested"]
    assert browser.names("-work", "subagents", SESSION) == ["agent-new.md", "agent-old.md"]


@pytest.mark.parametrize("remove", [os.unlink, lambda agent: write_log(agent, [prompt("harmless")])])
def test_a_running_mount_does_not_write_back_what_was_purged(browser, disk, log, kept, remove):
    write_log(log, [prompt("hello")])
    agent = write_log(log.with_suffix("") / "subagents/agent-a.jsonl", [prompt("private")])
    assert "private" in browser.text("-work", "subagents", SESSION, "agent-a.md")
    remove(agent)
    undo.purge(disk.publisher)
    append_log(log, [reply("more")])
    assert NAME in browser.names("-work") and b"hello" in kept() and b"private" not in kept()


def test_a_listing_forgets_a_subagent_that_grew_and_was_then_deleted(browser, log, kept):
    write_log(log, [prompt("hello")])
    agent = write_log(log.with_suffix("") / "subagents/agent-a.jsonl", [prompt("private")])
    browser.text("-work", "subagents", SESSION, "agent-a.md")
    append_log(agent, [reply("more")])
    assert browser.names("-work") == [NAME, "subagents"]
    agent.unlink()
    assert browser.names("-work") == [NAME] and b"private" not in kept()


def test_threads_get_the_same_bytes(browser, log):
    write_log(log, [prompt("hello"), *(reply(f"line {number}") for number in range(500))])
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: browser.text("-work", NAME), range(24)))) == 1


def test_every_real_transcript_renders_and_its_links_resolve(browser, root, real_projects):
    shutil.copytree(real_projects, root / "projects")

    def files(*names):
        for name in browser.names(*names):
            yield from (
                files(*names, name) if isinstance(browser.find(*names, name), Directory) else [(*names, name)]
            )

    texts = {path: browser.text(*path) for path in files()}
    targets = [(path[0], *target) for path, text in texts.items() for target in links(text)]
    assert len(texts) == 81 and len(targets) >= 9 and set(targets) <= set(texts)
    assert not any("\x1b" in text or "is not a JSON record" in text for text in texts.values())
