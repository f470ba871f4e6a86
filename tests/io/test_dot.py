import io

import nuvec as mx


def test_the_lazy_graph_is_written_with_its_names(tmp_path):
    x = mx.array([1.0, 2.0])
    result, text = mx.exp(x + x), io.StringIO()
    mx.export_to_dot(tmp_path / "graph.dot", result, input=x)
    mx.export_to_dot(text, result, input=x)
    assert text.getvalue() == (tmp_path / "graph.dot").read_text()
    assert text.getvalue().splitlines() == [
        "digraph {",
        r'  n0 [label="input\nfloat32 (2,)", shape=ellipse];',
        r'  n1 [label="Add\nfloat32 (2,)", shape=rectangle];',
        *["  n0 -> n1;"] * 2,
        r'  n2 [label="Exp\nfloat32 (2,)", shape=rectangle];',
        "  n1 -> n2;",
        "}",
    ]
