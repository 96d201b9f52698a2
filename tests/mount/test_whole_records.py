"""Promise 4: appends never interleave, overwrite or glue."""

import json
import os
import subprocess
import sys

from tests.support.mounts import eventually, sh

APPENDER = """
import json, os, sys
path, name, size, count = sys.argv[1:]
for number in range(int(count)):
    line = json.dumps({"by": name, "n": number, "fill": name * int(size)}).encode() + b"\\n"
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for part in (line[:9], line[9:]) if number % 2 else (line,):
        assert os.write(fd, part) == len(part)
    os.close(fd)
"""


def test_appends_by_two_views_and_two_mounts_land_whole(here, there, mounted, root_location):
    second = mounted(root_location) / "history/history.jsonl"
    plans = [(here.stream, "a", 2_500_000, 4), (there.stream, "b", 50, 100), (second, "c", 2_500_000, 4)]
    appenders = [subprocess.Popen([sys.executable, "-c", APPENDER, *map(str, plan)]) for plan in plans]
    assert [appender.wait(100) for appender in appenders] == [0, 0, 0]
    records = [json.loads(line) for line in here.stream.read_bytes().splitlines()]
    for _, name, size, count in plans:
        assert [record["n"] for record in records if record["fill"] == name * size] == list(range(count))


def test_a_record_is_not_glued_onto_a_torn_tail_but_other_bytes_land_as_they_come(here):
    sh('printf a >> "$1"; printf b >> "$1"; echo \'{"n": 1}\' >> "$1"', here.stream)
    assert here.stream.read_text() == 'ab\n{"n": 1}\n'


def test_a_childs_exit_does_not_end_a_line(here):
    sh('{ printf \'{"a": \'; /bin/true; echo {} >> "$1"; echo "1}"; } >> "$1"', here.stream)
    assert here.stream.read_text() == '{}\n{"a": 1}\n'


def test_a_killed_writers_half_record_is_set_aside(here):
    subprocess.run(
        ["bash", "-c", 'exec >> "$0"; echo {}; printf \'{"half\'; kill -9 $$', here.stream], check=False
    )
    sh('echo {} >> "$1"', here.stream)
    assert here.stream.read_text() == "{}\n{}\n"
    eventually(lambda: "half record is kept" in here.mount.log())


def test_a_descriptor_follows_a_rewrite_and_a_rename(here, there):
    with here.stream.open("ab", buffering=0) as held:
        held.write(b"1\n")
        there.stream.write_text("rewritten\n")
        held.write(b"2\n")
        there.stream.rename(there.tree / "moved.jsonl")
        there.stream.write_text("new\n")
        held.write(b"3\n")
    assert (here.tree / "moved.jsonl").read_text() == "rewritten\n2\n3\n"
    assert here.stream.read_text() == "new\n"


def test_an_unlinked_stream_is_not_revived(here):
    with here.stream.open("a+b", buffering=0) as held:
        here.stream.unlink()
        held.write(b"line\npart")
        assert os.pread(held.fileno(), 99, 0) == b"line\npart"
    assert not here.stream.exists()


def test_a_reader_that_holds_the_file_sees_each_append(here, there):
    here.stream.write_text("0\n")
    with there.stream.open("rb", buffering=0) as reader:
        assert reader.read() == b"0\n"
        for number in range(50):
            with here.stream.open("a") as file:
                file.write(f"{number}\n")
            assert reader.read() == b"%d\n" % number
