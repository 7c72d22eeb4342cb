import io

import numpy as np
import pytest

from fastml.graphical import BayesianNetwork

PLAIN = """\
network lawn {
}
variable rain {
  type discrete [ 2 ] { no, yes };
}
variable hose {
  type discrete [ 2 ] { off, on };
}
variable grass {
  type discrete [ 3 ] { dry, damp, wet };
}
probability ( rain ) {
  table 0.8, 0.2;
}
probability ( hose ) {
  table 0.6, 0.4;
}
probability ( grass | rain, hose ) {
  (no, off) 0.9, 0.1, 0.0;
  (no, on) 0.2, 0.3, 0.5;
  (yes, off) 0.1, 0.2, 0.7;
  (yes, on) 0.0, 0.0, 1.0;
}
"""
LINES = PLAIN.splitlines(keepends=True)
HEAD, ROWS = "".join(LINES[:18]), LINES[18:22]
GRASS = [[[0.9, 0.1, 0], [0.2, 0.3, 0.5]], [[0.1, 0.2, 0.7], [0, 0, 1]]]


def read(text):
    return BayesianNetwork.from_bif(io.StringIO(text, newline=""))


FORMS = {
    "plain": PLAIN,
    "BOM and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "comments and CR": PLAIN.replace("\n", "// } ;\r").replace("(", '(/* " \n */'),
    "one line": PLAIN.replace("\n", "").replace(", ", ",").replace(" (", "(").replace(" {", "{"),
    "quotes": PLAIN.replace("rain", '"rain"').replace("yes", '"yes"').replace("lawn", '"my { lawn"'),
    "no commas or bar": PLAIN.replace(",", "").replace("|", ""),
    "rows reversed": HEAD + "".join(ROWS[::-1]) + "}",
    "blocks reordered": "".join(LINES[11:] + LINES[2:11]),
    "table": HEAD + "table .9 .2 .1 0\n .1 .3 .2 0\n 0 5e-1 7.0E-01 1; }",
    "default": HEAD + "default 0, 0, 1;" + "".join(ROWS[:3]) + "};",
    "properties": PLAIN.replace("{\n", '{ property "a; }" ; property url = http://x/it\'s (1, 2);\n'),
    "capitals": PLAIN.replace("variable", "Variable").replace("table", "TABLE"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(form, tmp_path):
    (tmp_path / "lawn.bif").write_bytes(FORMS[form].encode())
    network = BayesianNetwork.from_bif(tmp_path / "lawn.bif")
    assert network.states == {"rain": ("no", "yes"), "hose": ("off", "on"), "grass": ("dry", "damp", "wet")}
    assert network.arcs == [("rain", "grass"), ("hose", "grass")]
    np.testing.assert_array_equal(network.tables["grass"], GRASS)
    np.testing.assert_array_equal(network.tables["rain"], [0.8, 0.2])


def test_unquoted_names_with_signs_and_spaces():
    network = read(PLAIN.replace("yes", ">=7.5").replace("off", "not on/off").replace("rain", "heavy rain"))
    assert (network.states["heavy rain"], network.states["hose"]) == (("no", ">=7.5"), ("not on/off", "on"))
    np.testing.assert_array_equal(network.tables["grass"], GRASS)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("[ 3 ]", "[ 4 ]", 10, "4 distinct states"),
        ("[ 3 ]", "[ three ]", 10, "number of states"),
        ("damp", "dry", 10, "3 distinct states"),
        ("variable hose", "variable rain", 6, "twice"),
        ("discrete [ 3 ]", "continuous", 10, "'discrete'"),
        ("0.8, 0.2;", "0.8, 0.2", 13, "';'"),
        ("0.8, 0.2", "0,8, 0,2", 13, "found 4"),
        ("0.8, 0.2", "0.8, 0.3", 13, "sum to 1.1"),
        ("0.8, 0.2", "1.2, -0.2", 13, "'-0.2'"),
        ("0.8, 0.2", "0.8, nan", 13, "'nan'"),
        ("( hose )", "( rain )", 15, "second"),
        ("( hose )", "( hose | grass )", 15, "cycle"),
        ("rain, hose", "rain, snow", 18, "'snow' is not declared"),
        ("(no, on)", "(no, maybe)", 20, "no state 'maybe'"),
        ("(no, on)", "(no)", 20, "2 parents"),
        ("(no, on)", "(no, off)", 20, "already given"),
        ("(no, on)", '("no, on)', 20, "quote"),
        ("(no, on)", "/* (no, on)", 20, "comment"),
        (ROWS[1], "", 18, "for \\('no', 'on'\\)"),
        ("".join(LINES[14:17]), "", 6, "no probability block"),
        ("".join(ROWS), "table .9 .1 0 .2 .3 .5 .1 .2 .7 0 0 1;", 19, "slowest"),
        ("1.0;\n}\n", "1.0;\n", 22, "end of the file"),
        (PLAIN, "", 1, "no variable"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_errors_give_the_line(old, new, line, message, newline):
    with pytest.raises(ValueError, match=f"line {line}: .*{message}"):
        read(PLAIN.replace(old, new).replace("\n", newline))


def test_a_file_cut_anywhere_is_refused():
    for end in range(len(PLAIN) - 1):
        with pytest.raises(ValueError, match=r"line \d+"):
            read(PLAIN[:end])


def test_other_encodings_are_named_by_the_caller(tmp_path):
    path = tmp_path / "lawn.bif"
    path.write_bytes(PLAIN.replace("damp", "trempé").encode("cp1252"))
    with pytest.raises(ValueError, match=r"lawn\.bif, line 10: .*encoding="):
        BayesianNetwork.from_bif(path)
    assert BayesianNetwork.from_bif(path, encoding="cp1252").states["grass"][1] == "trempé"


def test_any_names_and_every_bit_survive_writing(tmp_path):
    names = [
        'a"; }',
        "// x",
        "/*",
        "two\nlines\r",
        "C:\\new\\",
        "",
        " é ",
        "table",
        "a",
        "b",
        "a b",
        "x, y",
        "1",
    ]
    rng = np.random.default_rng(0)
    parents = {names[k]: names[k - 2 : k] for k in range(2, len(names), 2)} | {"x, y": ["a", "b"]}
    tables = {name: rng.dirichlet(np.ones(13), [13] * len(parents.get(name, []))) for name in names}
    network = BayesianNetwork(dict.fromkeys(names, names), parents, tables)
    network.to_bif(tmp_path / "odd.bif")
    again = BayesianNetwork.from_bif(tmp_path / "odd.bif")
    assert (again.states, again.parents) == (network.states, network.parents)
    for name in names:
        np.testing.assert_array_equal(again.tables[name], tables[name])


def test_names_that_are_the_same_as_text_are_refused():
    with pytest.raises(ValueError, match="same"):
        BayesianNetwork({"a": [1, "1"]}, {}, {"a": [1, 0]}).to_bif()


def test_pyagrum_reads_and_writes_the_same_tables(tmp_path):
    gum = pytest.importorskip("pyagrum")
    path = tmp_path / "lawn.bif"
    for text in (read(PLAIN).to_bif(), HEAD + "table 0.9 0.2 0.1 0.0 0.1 0.3 0.2 0.0 0.0 0.5 0.7 1.0; }"):
        path.write_text(text)
        gum.saveBN(gum.loadBN(str(path)), str(path))
        assert BayesianNetwork.from_bif(path).joint(["rain", "hose", "grass"]) == pytest.approx(
            read(PLAIN).joint(["rain", "hose", "grass"]), abs=1e-6
        )


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_names_the_encoding(tmp_path, encoding):
    path = tmp_path / "lawn.bif"
    path.write_bytes(("\ufeff" + PLAIN.replace("damp", "trempé").replace("\n", "\r\n")).encode(encoding))
    assert BayesianNetwork.from_bif(path).states["grass"][1] == "trempé"
