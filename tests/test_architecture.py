"""No object is assigned to from outside its own module.

Without types, an attribute's owner is found by its name: a module may assign to the attributes that its own
classes declare, and to no other attribute that a class of the library declares.
"""

import ast
from pathlib import Path

import prepline

LIBRARY = Path(prepline.__file__).parent
MUTATORS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update"}
# These belong to pandas, Prefect, scikit-learn and the standard library, and only share a name with one of ours.
THIRD_PARTY = {
    "sys.path",
    "result.columns",
    "result.index",
    "flow_run.name",
    "tags.input_tags.categorical",
    "_local.shared",
    "record.args",
}
NOT_YET_FIXED = {"job.details"}


def is_self(node):
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def declared(tree):
    """The fields of a module's classes, and the attributes that their methods set."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            fields = (item.target for item in node.body if isinstance(item, ast.AnnAssign))
            found |= {field.id for field in fields}
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self(node.value):
            found.add(node.attr)
    return found


def changed(node):
    """The attribute that `a.b = …`, `a.b[key] = …`, `del a.b[key]` or `a.b.append(…)` changes."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in MUTATORS:
        node = node.func.value
    elif not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
        return None
    while isinstance(node, ast.Subscript):
        node = node.value
    return node if isinstance(node, ast.Attribute) and not is_self(node.value) else None


def foreign_assignments(texts):
    trees = {module: ast.parse(text) for module, text in texts.items()}
    own = {module: declared(tree) for module, tree in trees.items()}
    known = set().union(*own.values())
    return sorted(
        {
            f"{module}: {ast.unparse(target)}"
            for module, tree in trees.items()
            for target in map(changed, ast.walk(tree))
            if target and target.attr in known and target.attr not in own[module]
        }
    )


def test_no_object_is_assigned_to_from_outside_its_module():
    texts = {path.relative_to(LIBRARY).as_posix(): path.read_text("utf-8") for path in LIBRARY.rglob("*.py")}
    allowed = THIRD_PARTY | NOT_YET_FIXED
    assert [found for found in foreign_assignments(texts) if found.split(": ")[1] not in allowed] == []


def test_the_audit_finds_each_kind_of_assignment():
    writes = "report.status = 'failed'\nreport.tables[name] = table\nreport.warnings.append(text)\n"
    model = "class Report:\n    status: str\n    tables: dict\n    def clear(self): self.warnings = []\n"
    assert foreign_assignments({"model": model + writes, "user": writes + "thread.daemon = True"}) == [
        "user: report.status",
        "user: report.tables",
        "user: report.warnings",
    ]
