"""What a report or a saved audit shows, and that every saved audit opens."""

import json
import pkgutil
import re
import shutil
from dataclasses import replace
from datetime import timedelta
from importlib import import_module

import pandas as pd
import pytest
from faker.providers import person

import keylab
from keylab.auditing.report.headline import OLD_ADVICE
from keylab.auditing.report.redaction import LISTED
from keylab.cli import main
from tests import incidents
from tests.auditing.test_audit import shop
from tests.benchmarks.audit_keyspace import write
from tests.keyspaces import Dice, first_paragraph, ms_ago, url_of
from tests.support import ROOT, dump_of


@pytest.fixture
def r(new_server):
    return new_server


PRIVATE = ["zorblat", "Quenby", "зорблат", "sad story", "example.com", "Zk3pQ9xTr7Lm"]


def with_private_names(r):
    for n in range(1_100):
        r.set(f"tenant_zorblat{n}:views", n)
    r.mset(
        dict.fromkeys(["search:my sad story", "зорблат:cart", "otp:a@example.com"], "hush" * 9_000)
    )
    r.set("token:Zk3pQ9xTr7Lm:<script>", "hush" * 9_000)
    dice = Dice()
    ids = [dice.token() for _ in range(2_000)]
    r.sadd("index", *ids)
    r.mset({f"cacheQuenby:{each}": 1 for each in ids[:100]})
    incidents.long_history(r, 900)
    job = {"data": "hush" * 99, "opts": "{}", "timestamp": 1, "finishedOn": ms_ago(99)}
    for n in range(200):
        r.hset(f"zorblat{n % 30}@example.com:mail:{n}", mapping=job)


def test_a_file_holds_only_listed_words_unless_names_are_asked_for(r, tmp_path):
    with_private_names(r)
    found = keylab.audit(r)

    def written(**options):
        found.report(tmp_path / "report.html", **options)
        found.report(tmp_path / "report.md", **options)
        found.save(tmp_path / "audit.json", **options)
        saved = json.dumps(json.loads((tmp_path / "audit.json").read_text()), ensure_ascii=False)
        return (tmp_path / "report.html").read_text() + (tmp_path / "report.md").read_text(), saved

    page, saved = written()
    assert [word for word in PRIVATE if word in page + saved] == []
    assert "words from a fixed list" in page and "tenant_<word" in saved
    assert "match the names of <word" in saved and "<email>:mail:<n>" in saved
    assert all(
        f"{name} {word}" in " ".join(repr(found).split()) for name, word in found.legend.items()
    )
    page, saved = written(names=True)
    assert all(word in page and word in saved for word in PRIVATE) and "shows the names" in page
    assert "hush" not in page + saved + repr(found)
    assert not re.search(r"(?<!\\)<script", page + found._repr_html_())
    found = keylab.audit(r, patterns=["tenant_zorblat*"])
    assert "zorblat" in written()[0]


def test_a_file_shows_the_words_that_the_screen_offers_and_no_others(r, tmp_path):
    r.mset({f"fare:seatmap:{n}": bytes(900) for n in range(90)} | {"okafor:1": 1})
    dump = shutil.copy(dump_of(r), tmp_path / "quenby-prod.rdb")
    found = keylab.audit(dump)
    assert "--words fare,seatmap or names=['fare', 'seatmap']." in " ".join(repr(found).split())
    stand_in = {word: each for each, word in found.legend.items()}
    found.save(tmp_path / "a.json", names=["fare", "seatmap"])
    found.report(tmp_path / "a.html", names=("fare:seatmap", "absent"))
    assert (
        main(["audit", str(dump), "--out", str(tmp_path / "a.md"), "--words", "fare,seatmap"]) == 0
    )
    for file in tmp_path.glob("a.*"):
        text = re.sub(r"base64,[^\"]*", "", file.read_text())
        assert "fare:seatmap:" in text and "okafor" not in text and "quenby" not in text
    opened = keylab.load(tmp_path / "a.json")
    assert opened.setup.source_name == f"{stand_in['quenby']}-prod.rdb"
    assert opened.families.pattern[1].startswith(stand_in["okafor"])
    found.save(tmp_path / "one.json", names="fare")  # which is one word, and not True
    assert (
        keylab.load(tmp_path / "one.json").families.pattern[0] == f"fare:{stand_in['seatmap']}:<n>"
    )
    with pytest.raises(TypeError):
        found.save(tmp_path / "one.json", names=1)


def test_a_saved_audit_opens_whole(r, tmp_path):
    with_private_names(r)
    found = keylab.audit(r)
    found.save(tmp_path / "audit.json", names=True)
    opened = keylab.load(tmp_path / "audit.json")
    for table in ("families", "largest_keys", "cleanups", "questions", "savings"):
        assert len(getattr(found, table))
        pd.testing.assert_frame_equal(getattr(opened, table), getattr(found, table))
    assert repr(opened).replace(" (recorded)", "") == repr(found)
    assert opened.family_of("seen:7") == "seen:<n>"


def test_an_audit_of_format_1_opens_whole(r, tmp_path):
    path = ROOT / "tests/format-1/audit.json"
    content, opened = json.loads(path.read_text()), keylab.load(path)
    for table in ("families", "savings"):
        saved = pd.DataFrame(content[table])
        pd.testing.assert_frame_equal(getattr(opened, table)[saved.columns], saved)
    assert (opened.config, opened.total_saving) == (content["config"], content["total_saving"])
    assert opened.family_of("views:7") == "views:<n>" and "format 1" in repr(opened)
    opened.report(tmp_path / "report.html")
    write(r, shop())
    growth = keylab.audit(r, since=path).families.set_index("pattern").growth
    assert abs(growth["page:<n>"]) < 40_000


def test_since_says_what_grew(r, tmp_path):
    def add(name, start, stop):
        write(r, [(f"{name}:{n}", "string", bytes(900), None) for n in range(start, stop)])

    for name in ("zorblat", "quenby", "oddvar:log", "gone"):
        add(name, 0, 100)
    earlier, dump = keylab.audit(r), shutil.copy(dump_of(r), tmp_path)
    earlier.save(named := tmp_path / "named.json", names=True)
    earlier.save(unnamed := tmp_path / "unnamed.json")
    r.delete(*r.keys("gone:*"))
    add("quenby", 100, 400)
    add("oddvar:log", 100, 200)
    add("new", 0, 50)
    each = earlier.families.bytes[0] / 100
    expected = {"quenby:<n>": 300, "oddvar:log:<n>": 100, "new:<n>": 50, "zorblat:<n>": 0}
    for since in (earlier, dump, named, unnamed):
        found = keylab.audit(r, since=since)
        if since is unnamed:  # which can't tell these apart
            expected |= dict.fromkeys(["quenby:<n>", "zorblat:<n>", "new:<n>"], float("nan"))
        growth = found.families.set_index("pattern").growth / each
        assert growth.to_dict() == pytest.approx(expected, abs=5, nan_ok=True)
        assert ("quenby:<n> has grown most" in first_paragraph(found)) == (since is not unnamed)
    assert "growth" not in earlier.families and any("shape" in note for note in found.notes)


def test_a_bad_keep_or_since_is_refused(r, tmp_path):
    r.set("k", 1)
    found, dump = keylab.audit(r), dump_of(r)
    replace(found, setup=found.setup._replace(taken=found.setup.taken + 99)).save(
        tmp_path / "later"
    )
    for options, message in (
        ({"keep": 7}, "keep must be a timedelta"),
        ({"keep": timedelta(0)}, "keep must be from"),
        ({"since": tmp_path / "later"}, "since is newer"),
        ({"since": ROOT / "README.md"}, "is neither a dump nor an audit"),
        ({"since": ROOT / "tests/format-1/result.json"}, "is neither a dump nor an audit"),
        ({"since": "redis://:hush@host"}, "since names no file"),
        ({"since": r}, "since takes the path"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            keylab.audit(dump, **options)


def test_no_listed_word_is_a_persons_name():
    names = set()
    for locale in pkgutil.iter_modules(person.__path__):
        provider = import_module(f"{person.__name__}.{locale.name}").Provider
        for attribute in (each for each in dir(provider) if "names" in each):
            if isinstance(values := getattr(provider, attribute), tuple | list | dict):
                names |= {name.lower() for name in values if isinstance(name, str)}
    assert names >= {"long", "song", "page", "price"} and names & LISTED == set()


@pytest.mark.parametrize(
    ("prefixes", "shown"),
    [
        (["invoices:Okafor", "invoices:grant", "invoices:page"], {"invoices"}),
        (["patient:long:omar:visit", "customer:song"], {"patient", "visit", "customer"}),
        (["user", "cart", "fx"], {"user", "cart"}),
        (["userProfile", "cache:USER"], {"cache"}),
        (["rq:job", "bull:mail"], {"rq", "job", "bull", "mail"}),
        (["customer:job", "customer:bull:mail"], {"customer", "mail"}),
    ],
)
def test_a_file_shows_listed_words_and_a_librarys_own_text_whatever_is_beside_them(
    r, tmp_path, prefixes, shown
):
    r.mset({f"{prefix}:{n}": 1 for prefix in prefixes for n in range(30)})
    keylab.audit(r).save(tmp_path / "audit.json")
    patterns = keylab.load(tmp_path / "audit.json").families.pattern
    assert len(set(patterns)) == len(prefixes)
    assert set(re.findall(r"\w+", re.sub("<.*?>", "", " ".join(patterns)))) == shown


@pytest.mark.parametrize("name", ["audit.json", "audit-without-names.json"])
def test_an_audit_of_format_2_opens_whole_and_its_scripts_are_not_printed(name, tmp_path):
    path = ROOT / "tests/format-2" / name
    content, opened = json.loads(path.read_text()), keylab.load(path)
    for table in ("families", "largest_keys", "cleanups", "savings"):
        saved = pd.DataFrame(content[table]).drop(columns=["related", "growth"], errors="ignore")
        pd.testing.assert_frame_equal(getattr(opened, table)[saved.columns], saved)
    assert opened.cleanups.command.str.contains("scan_iter").any() and opened.questions.empty
    opened.report(tmp_path / "report.html", names=True)
    opened.report(tmp_path / "report.md", names=True)
    opened.save(tmp_path / "passed-on.json")
    for text in (repr(opened), *(file.read_text() for file in tmp_path.iterdir())):
        assert "scan_iter" not in text and "nothing trims it" in text
    assert "ZREMRANGEBYSCORE" not in repr(opened)
    passed_on = keylab.load(tmp_path / "passed-on.json").families.pattern
    assert passed_on.is_unique and not passed_on.str.contains("Price").any()
    opened.save(tmp_path / "kept.json", names=True)
    pd.testing.assert_frame_equal(keylab.load(tmp_path / "kept.json").cleanups, opened.cleanups)


@pytest.mark.parametrize("name", ["audit.json", "audit-without-names.json"])
def test_an_audit_of_format_3_opens_whole(name, tmp_path):
    path = ROOT / "tests/format-3" / name
    content, opened = json.loads(path.read_text()), keylab.load(path)
    for table in ("families", "largest_keys", "cleanups", "questions", "savings"):
        saved = pd.DataFrame(content[table])
        pd.testing.assert_frame_equal(getattr(opened, table)[saved.columns], saved)
    assert "shop_horizon:<uuid> has grown most" in first_paragraph(opened)
    opened.report(tmp_path / "report.html")
    assert opened.notes == content["source_notes"]


@pytest.mark.parametrize("name", ["audit.json", "audit-without-names.json"])
def test_an_audit_of_format_4_opens_whole(name, tmp_path):
    path = ROOT / "tests/format-4" / name
    content = json.loads(path.read_text())
    keylab.load(path).save(tmp_path / "again.json", names=True)
    tables = content | content["activity"]
    for opened in (keylab.load(path), keylab.load(tmp_path / "again.json")):
        for table in (
            "families",
            "largest_keys",
            "cleanups",
            "questions",
            "savings",
            "commands",
            "slow",
        ):
            saved = pd.DataFrame(tables[table]).dropna(axis="columns", how="all")
            pd.testing.assert_frame_equal(
                getattr(opened, table)[saved.columns], saved, check_dtype=False
            )
        assert opened.config == {"list-compress-depth": "1"}
        assert opened.notes == content["source_notes"] and "LRANGE on log" in opened.summary


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_an_earlier_audit_warns_of_its_advice_even_once_it_is_saved_again(version, tmp_path):
    keylab.load(ROOT / f"tests/format-{version}/audit.json").save(tmp_path / "again.json")
    opened = keylab.load(tmp_path / "again.json")
    assert first_paragraph(opened).startswith(OLD_ADVICE)
    for page in (tmp_path / "report.html", tmp_path / "report.md"):
        opened.report(page)
        assert page.read_text().count(OLD_ADVICE) == 1


def test_a_new_audit_has_no_such_warning(r, tmp_path):
    keylab.audit(r).save(tmp_path / "new.json")
    assert "earlier keylab" not in repr(keylab.load(tmp_path / "new.json"))


def test_a_report_names_its_source_and_no_address_or_option(r, tmp_path):
    r.mset({f"views:{n}": 20_000 + n for n in range(2_000)})
    r.mset({Dice().randbytes(n).hex() + "!?": bytes(900) for n in range(1, 60)})
    dump = shutil.copy(dump_of(r), tmp_path / "monday.rdb")
    keylab.audit(dump).save(earlier := tmp_path / "earlier.json")
    audits = [keylab.audit(source, since=earlier) for source in (dump, url_of(r))]
    for path in (tmp_path / "report.html", tmp_path / "report.md"):
        pages = []
        for found in audits:
            found.report(path)
            pages.append(re.sub(r"base64,[^\"]*", "", path.read_text()))
            assert re.search(r"--\w", repr(found))
            assert not re.search(r"(?<!-)--[a-z]|\b(config|binary|patterns|names)=", pages[-1])
            assert str(tmp_path) not in pages[-1] and str(r.process.socket_path) not in pages[-1]
        assert re.search(r"about a dump from [\w .]+ \(.*word\d.*\.rdb\), as of 2\d", pages[0])
        assert "These settings were assumed: hash-max" in pages[0]
        assert "about a running" in pages[1] and f"id {r.info()['run_id'][:8]})" in pages[1]


def test_markdown_marks_a_saving_that_is_an_alternative(r, tmp_path):
    write(r, [(f"ids:{n}", "set", range(n, 6_000, 2), None) for n in range(30)])
    found = keylab.audit(r)
    [setting, rewrite] = found.saving_rows
    found = replace(found, saving_rows=[setting, rewrite._replace(in_total=False)])
    found.report(tmp_path / "report.md")
    first, second = re.findall(r"(?m)^- .*[Ss]ave ≈.*", (tmp_path / "report.md").read_text())
    assert first.startswith("- Save") and second.startswith("- Not in the total: save")


@pytest.mark.parametrize("name", ["report.markdown", "REPORT.MD"])
def test_either_suffix_gets_markdown(r, tmp_path, name):
    r.set("k", 1)
    assert main(["audit", url_of(r), "--out", str(tmp_path / name)]) == 0
    assert (tmp_path / name).read_text().startswith("# Audit of a Redis\n")


def test_since_leads_with_a_small_family_that_grew(r):
    write(r, [(f"user:{n}", "string", bytes(900), None) for n in range(2_000)])
    earlier = keylab.audit(r)
    write(r, [(f"lookup:{n}", "string", bytes(900), None) for n in range(50)])
    found = keylab.audit(r, since=earlier)
    assert "lookup:<n> has grown most" in first_paragraph(found)
    assert "It has grown by" in found.questions.set_index("pattern").evidence["lookup:<n>"]


def test_a_trifle_or_the_noise_of_a_sample_is_no_growth(r):
    write(r, [(f"user:{n}", "string", bytes(900), None) for n in range(2_000)])
    earlier = keylab.audit(r)
    r.mset({"hits": 1, "user:2000": bytes(900)})
    headline = first_paragraph(keylab.audit(r, since=earlier))
    assert "user:<n> holds" in headline and "grown" not in headline
