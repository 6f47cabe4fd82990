import keylab
from keylab.jobs import reminders


def test_source_has_the_python_and_its_lua():
    shown = keylab.source(reminders.SortedSet)
    assert list(shown.files) == ["SortedSet.py", "claim.lua"]
    assert "'BYSCORE'" in repr(shown)
    assert "<span style=" in shown._repr_html_()
