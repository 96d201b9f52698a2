"""The conversations of the demo, as transcript records."""

import datetime
import uuid
from typing import Any

Record = dict[str, Any]


def demo_id(name: str) -> str:
    return str(uuid.UUID(bytes=uuid.uuid5(uuid.NAMESPACE_URL, name).bytes, version=4))


def timestamp(moment: datetime.datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Conversation:
    def __init__(self, session_id: str, project: str, start: datetime.datetime, agent_id: str = "") -> None:
        self.session_id = session_id
        self.records: list[Record] = []
        self.start = self._now = start
        self._last: str | None = None
        self._name = session_id + agent_id
        self._common: Record = {
            "isSidechain": bool(agent_id),
            "userType": "external",
            "cwd": project,
            "sessionId": session_id,
            "version": "2.1.235",
            "gitBranch": "main",
        } | ({"agentId": agent_id} if agent_id else {})

    def _add(self, kind: str, message: Record, **fields: str) -> None:
        self._now += datetime.timedelta(seconds=7)
        own = demo_id(f"{self._name}/{len(self.records)}")
        head = {"parentUuid": self._last, "type": kind, "message": {"role": kind, **message}}
        self.records.append(head | self._common | fields | {"uuid": own, "timestamp": timestamp(self._now)})
        self._last = own

    def _respond(self, block: Record, stop_reason: str) -> None:
        turn = len(self.records)
        serial = demo_id(f"{self._name}/response/{turn}").replace("-", "")
        message = {
            "id": f"msg_{serial}",
            "type": "message",
            "model": "claude-sonnet-4-5",
            "content": [block],
            "stop_reason": stop_reason,
            "usage": {"input_tokens": 1200 + 150 * turn, "output_tokens": 20 + len(str(block)) // 4},
        }
        self._add("assistant", message, requestId=f"req_{serial}")

    def ask(self, text: str) -> None:
        self._add("user", {"content": text})

    def answer(self, text: str) -> None:
        self._respond({"type": "text", "text": text}, "end_turn")

    def use(self, tool: str, result: str, **arguments: str) -> None:
        call = f"toolu_{len(self.records):04}{self.session_id[:8]}"
        self._respond({"type": "tool_use", "id": call, "name": tool, "input": arguments}, "tool_use")
        self._add("user", {"content": [{"type": "tool_result", "tool_use_id": call, "content": result}]})

    def title(self, kind: str, field: str, text: str) -> None:
        self.records.append({"type": kind, field: text, "sessionId": self.session_id})


def conversations(project: str, now: datetime.datetime) -> tuple[list[Conversation], Conversation]:
    """Three sessions, oldest first, and a subagent of the first."""
    fix, plan, question = (
        Conversation(demo_id(name), project, now - datetime.timedelta(hours=hours))
        for name, hours in (("fix", 50), ("plan", 26), ("question", 2))
    )
    fix.ask("The basket total is a cent off for three items at 0.10. Find out why.")
    fix.use("Read", "def total(prices):\n    return sum(prices)", file_path=f"{project}/basket.py")
    fix.use("Agent", "Only checkout calls total().", description="Find callers", prompt="Who calls total()?")
    fix.answer("`total` adds floats, and 0.10 has no exact binary form. I will keep prices in cents.")
    fix.ask("Do that, then run the tests.")
    fix.use("Edit", "Updated.", file_path=f"{project}/basket.py", old_string="prices", new_string="cents")
    fix.use("Bash", "12 passed in 0.08s", command="pytest -q")
    fix.answer("Prices are now whole cents, and all 12 tests pass.")
    fix.title("custom-title", "customTitle", "Fix rounding in the basket total")

    plan.ask("Plan how to add discount codes. Do not change anything yet.")
    plan.answer(
        "1. Store codes with an expiry date.\n2. Apply one code per basket.\n3. Round once, at the end."
    )
    plan.title("ai-title", "aiTitle", "Plan discount codes")

    question.ask("Which Python version does this project need?")
    question.use("Grep", 'requires-python = ">=3.11"', pattern="requires-python")
    question.answer("Python 3.11 or newer.")

    agent = Conversation(fix.session_id, project, fix.start + datetime.timedelta(seconds=28), "a1b2c3d")
    agent.ask("Who calls total()?")
    agent.answer("Only checkout calls total().")
    return [fix, plan, question], agent
