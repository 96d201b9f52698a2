import pytest

from storagev5 import open_store
from storagev5.volumes.disk.files import DiskFile
from tests.sessions.logs import SESSION


@pytest.fixture
def disk(root):
    with open_store(root) as store:
        yield store


@pytest.fixture
def log(root):
    return root / "projects/-work" / f"{SESSION}.jsonl"


@pytest.fixture
def reads(monkeypatch):
    """The size of each read from a transcript."""
    sizes, real = [], DiskFile.read

    def read(file, offset, size):
        data = real(file, offset, size)
        if file.path[-1].endswith(".jsonl"):
            sizes.append(len(data))
        return data

    monkeypatch.setattr(DiskFile, "read", read)
    return sizes


@pytest.fixture
def kept(root):
    """Every byte that statefs keeps for itself."""
    return lambda: b"".join(path.read_bytes() for path in root.glob(".statefs/**/*") if path.is_file())
