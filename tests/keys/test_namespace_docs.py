import re

from scripts.namespace_docs import PAGE, render


def test_the_page_is_what_the_declarations_generate():
    page = PAGE.read_text()
    assert page == render(page), "run: python -m scripts.namespace_docs"


def test_its_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert str(names["key"]) == "task/launch/1.json"
