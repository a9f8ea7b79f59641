from hypothesis import example, given, strategies as st
from markdown_it import MarkdownIt

from distbench.report.render.blocks import Table, TableCell
from distbench.report.render.latex import render_tables as latex
from distbench.report.render.markdown import render_tables as markdown


@given(st.text(r"ab_*`|\<>[]()!&#;~$=:/.-", min_size=1))
@example("<script>alert(1)</script>")
@example("_a_ [red](x) a|b &amp; steered_rules")
def test_markdown_escaping_round_trips(name):
    source = markdown([Table(["h", "n"], "lr", [[name, "1"]], title=name, note=f"* {name}")])
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(source)
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text"}
    texts = ["".join(child.content for child in children) for children in inlines]
    assert texts == [name, "h", "n", name, "1", f"* {name}"]


def test_markdown_escapes_github_math_and_autolinks():
    source = markdown([Table(["h"], "l", [["$x$ http://a www.b steered_rules"]])])
    assert r"\$x\$ http\://a www\.b steered_rules" in source


def test_latex_escapes_commands_in_names():
    rows = [[r"[red] \input{x}", TableCell("5% †", "best")], ["$x$ & _a\n#~^", "a|b <"]]
    lines = latex([Table(["α", "n"], "lr", rows)]).splitlines()
    assert r"{[}red{]} \textbackslash{}input\{x\} & \textbf{5\% $\dagger$} \\" in lines
    assert (
        r"\$x\$ \& \_a \#\textasciitilde{}\textasciicircum{} & a\textbar{}b \textless{} \\" in lines
    )
