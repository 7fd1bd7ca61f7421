import ast
from collections import Counter
from pathlib import Path

import tumorboard


def test_no_name_means_two_classes():
    names = Counter(
        node.name
        for file in Path(tumorboard.__file__).parent.rglob("*.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
