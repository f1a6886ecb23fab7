import sys
from datetime import date

import pytest

import callboard
from callboard.spec.expressions.guards import optional


async def evaluated(flows, source):
    async with callboard.memory(skip_time=True) as board:
        later = flows.task("builtin.delay", duration="400d")
        return (await flows.run(board, later, {"set": [], "output": {"data": f"{{{{ {source} }}}}"}}))[1]


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("np.arange(4).reshape(2, 2).T.tolist()", [[0, 2], [1, 3]]),
        ("pd.DataFrame(dict(a=[1, 2])).to_csv(index=False)", "a\n1\n2\n"),
        ("pd.Timestamp.now().date() == now().date()", True),
        ("dt.date(2031, 1, 31) + rd(months=1) + rd.relativedelta(days=1)", date(2031, 3, 1)),
        ("remap(dict(a=None, b=[None, 1]), lambda path, key, item: item is not None)", {"b": [1]}),
        ("bs4.BeautifulSoup('<p>a<b>c</b></p>', 'html.parser').b.text", "c"),
        ("pd.Series([1, 2]).sum()", 3),
        ("pa.table(dict(a=[1])).to_pylist()", [{"a": 1}]),
    ],
)
async def test_an_installed_library_is_there(flows, source, value):
    assert await evaluated(flows, source) == value


@pytest.mark.parametrize(
    "source",
    [
        "pd.read_csv('PATH')",
        "pd.read_pickle('PATH')",
        "pd.Series([1]).to_csv('PATH')",
        "pd.Series.to_json(pd.Series([1]), path_or_buf='PATH')",
        "np.save('PATH', [1])",
        "np.arange(1).tofile('PATH')",
        "np.random.rand()",
    ],
)
async def test_a_library_gives_no_files_and_no_submodules(flows, tmp_path, source):
    with pytest.raises(callboard.WorkflowError, match="expressions"):
        await evaluated(flows, source.replace("PATH", str(tmp_path / "out")))
    assert not list(tmp_path.glob("out*"))


def test_an_absent_library_is_an_unknown_name_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(NameError, match=r"'pd' is not defined.*pip install '\.\[data\]'"):
        optional.members("pd", "pandas")
