"""A `get` or `set` that ends a line means what it means in Node."""

import json
import subprocess

import pytest
from conftest import ROOT

NODE = ROOT / ".deps/node/bin/node"

PROGRAMS = {
    "getter": "class A { get\nx() { return 1 } }\nconst result = [new A().x, new A()]",
    "setter": "class A { set\r\nx(v) { this.y = v } }\nconst result = new A(); result.x = 2",
    "static": "class A { static get // why\nx() { return 1 } }\nconst result = A.x",
    "trailing blanks": "class A { get  \t\nx() { return 1 } }\nconst result = new A().x",
    "block comment": "class A { get/*\n*/x() { return 1 } }\nconst result = new A().x",
    "line separator": "class A { get\u2028x() { return 1 } }\nconst result = new A().x",
    "after one on its name's line": """class A { get x() { return 1 } get\ny() { return 2 } }
        const result = [new A().x, new A().y]""",
    "each kind of name": """class A { a = 0
        get\n'b'() { return 1 } get\n2() { return 2 }; get\n['c']() { return 3 }
        get\n#d() { return 4 } get\nclass() { return this.#d } }
        const a = new A(), result = [a, a.b, a[2], a.c, a.class]""",
    "nested": """const result = `${new (class extends class { get\nx() { return 1 } } {
        get\ny() { return this.x + 1 } })().y}`""",
    "fields": """const get = 5, o = { set: 6 };
        class A { a = get\nb() {} c = o.set\nd() {} get\n*e() {} set;\nf() {} }
        const result = [new A(), Object.keys(new A())]""",
    "variables": """class A { class\nrun() { let get\nif (!get) { return 1 } } }
        let set\nif (!set) { set = new A().run() }\nconst result = set""",
    "text": "const result = [`class A { get\nx() {} }`, /class{/.source]",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_agree_with_node(cordon, name):
    source = PROGRAMS[name] + ";\nconsole.log(JSON.stringify(result))"
    expected = json.loads(subprocess.check_output([NODE, "-e", source], timeout=60))
    for flags in (("a.js",), ("a.ts",), ("a.js", "--source-type", "module")):
        result = cordon.json("run", cordon.write(flags[0], source), *flags[1:])
        assert result["status"] == "completed", result
        assert json.loads(result["logs"][0]["text"]) == expected


def test_an_error_keeps_its_position(cordon):
    source = "class A { get\nx() { throw new Error('no') } }\nreturn new A().x"
    split = cordon("run", cordon.write("a.js", source)).stderr
    method = source.replace("get", "   ") + "()"
    frame = cordon("run", cordon.write("a.js", method)).stderr.splitlines()[1]
    assert "a.js:2:" in frame
    assert split.splitlines()[1].endswith(frame[frame.index("a.js:") :])
