"""What is put reads back, or is refused."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, Field, SecretStr

from storagev5.domains import Domains, DomainSpec, SqliteBackend
from storagev5.domains.errors import InvalidRecord


class Login(BaseModel):
    password: SecretStr


class Rich(BaseModel):
    at: datetime
    price: Decimal
    tags: set[int]
    anything: Any
    scratch: int = Field(0, exclude=True)


def opened(schema):
    return Domains({"db": SqliteBackend(":memory:")}, "db").open(DomainSpec("values", 1, {"all": schema}))


@pytest.mark.parametrize(
    ("schema", "value"), [(Login, {"password": "private"}), (Any, [float("inf")]), (Any, {1: "a", "1": "b"})]
)
def test_a_value_that_would_read_back_changed_is_refused(schema, value):
    with opened(schema) as domain:
        with pytest.raises(InvalidRecord, match="read back changed") as caught:
            domain.table("all").put("key", value)
        assert "private" not in str(caught.value) and domain.table("all").keys() == []


def test_types_that_the_schema_restores_are_kept():
    value = Rich(at=datetime(2026, 1, 1, tzinfo=UTC), price="1.10", tags={2, 1}, anything=(1, 2), scratch=5)
    with opened(Rich) as domain:
        domain.table("all").put("key", value)
        assert domain.table("all").get("key") == value.model_copy(update={"anything": [1, 2], "scratch": 0})


def test_a_table_iterates_over_its_keys_and_unsubscribing_twice_is_harmless():
    heard = []
    with opened(int) as domain:
        unsubscribe = domain.subscribe(heard.append)
        unsubscribe()
        unsubscribe()
        domain.table("all").put("key", 1)
        assert list(domain.table("all")) == ["key"] and heard == []
