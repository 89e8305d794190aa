import json
import re
import subprocess

import pytest
from conftest import ROOT, SECRET

SAMPLES = (ROOT / "tests/programs/intl_samples.js").read_text() + "return samples"

# Where the locale data of ICU 72 and of Node's ICU 78 differ.
# docs/reference/javascript.md has examples.
REVISED = {
    "ar-EG": "notation",
    "de-CH": "currency dateFields decimal notation percent relative unit",
    "de-DE": "dateFields unit",
    "en-AU": "currency dateFields relative",
    "en-CA": "currency dateFields",
    "en-GB": "dateFields notation unit",
    "en-IN": "dateFields notation styledDate unit",
    "es-ES": "currency styledDate timeFields",
    "es-MX": "currency dateFields plainDate relative styledDate timeFields unit",
    "fr-CA": "currency dateFields relative unit",
    "fr-FR": "relative",
    "hi-IN": "dateFields styledDate unit",
    "it-IT": "dateFields notation percent plainDate relative styledDate",
    "ko-KR": "dateFields unit",
    "nl-NL": "list plainDate styledDate",
    "pl-PL": "unit",
    "ru-RU": "dateFields",
    "sv-SE": "relative",
    "th-TH": "dateFields timeFields",
    "tr-TR": "dateFields",
    "zh-CN": "dateFields timeFields",
}


def comparable(result):
    """Without what differs in every locale: a zero offset."""
    return re.sub("\\+[0\u0660]\\b", "", json.dumps(result, ensure_ascii=False))


def in_node(body, given="null", zone="UTC"):
    program = f"console.log(JSON.stringify((input => {{{body}}})({given})))"
    node = ROOT / ".deps/node22/bin/node"
    return json.loads(subprocess.check_output([node, "-e", program], env={"TZ": zone}))


@pytest.mark.parametrize("seed", [1, 2])
def test_seeded_samples_agree_with_node(cordon, seed):
    given = json.dumps({"seed": seed, "count": 3000})
    theirs = in_node(SAMPLES, given)
    ours = cordon.value(SAMPLES, "--input", given, "--memory", "256M")
    differences = [
        (our, their["result"])
        for our, their in zip(ours, theirs, strict=True)
        if comparable(our["result"]) != comparable(their["result"])
    ]
    assert [
        (our, their)
        for our, their in differences
        if our["kind"] not in REVISED.get(our["locale"], "").split()
    ] == []
    assert len(differences) < 0.035 * len(ours)


AS_IN_NODE = {
    "numerals of a style": """['he-u-ca-hebrew', 'zh-u-ca-chinese', 'ja-u-ca-japanese', 'haw']
        .flatMap(tag => ['long', 'short'].map(dateStyle =>
          new Date(1.56e12).toLocaleDateString(tag, {dateStyle})))""",
    "names of zones": """Intl.supportedValuesOf('timeZone').map(timeZone =>
        new Date(1.75e12).toLocaleDateString('en', {timeZone, timeZoneName: 'long'})
          .replace('+00:00', ''))""",
    "digits of currencies": """'HUF IDR COP PKR RSD JPY KWD'.split(' ').map(currency =>
        (1234.567).toLocaleString('en', {style: 'currency', currency}))""",
    "habits of countries": """['ar', 'ar-EG', 'ar-SA', 'es', 'es-419', 'es-MX'].flatMap(tag =>
        [{hour: 'numeric'}, {timeStyle: 'short'}].map(options =>
          Intl.DateTimeFormat(tag, options).resolvedOptions()))""",
    "hours": """[{weekday: 'long', hour: 'numeric'}, {dayPeriod: 'long'}].map(options =>
        new Date(1e12).toLocaleString('en-US', options))""",
    "words": """[...new Intl.Segmenter('en', {granularity: 'word'}).segment('hi @bob, a@b.com')]
        .map(one => one.segment)""",
    "rounding": "[1.2345, 1.1875].map(n => new Intl.RelativeTimeFormat().format(n, 'day'))",
    "aliases": """'en-UK cmn ger tl sh sh-Cyrl ru-SU hy-SU en-840 cnr sgn-DE en-Qaai en-UK-u-hc-h12'
        .split(' ').map(tag => Intl.getCanonicalLocales(tag))
        .concat(new Date(1e9).toLocaleDateString('en-UK'))""",
    "a list that holds itself": "(a => (a.push(a, [a, 2]), a.toLocaleString()))([1e3])",
    "keys that are no options": """new Date(0).toLocaleString('en',
        {timezone: 'UTC', timeZone: 'Asia/Tokyo', label: 1})""",
}


def test_answers_agree_with_node(cordon):
    source = "return {" + ",".join(f"'{name}': {code}" for name, code in AS_IN_NODE.items()) + "}"
    assert cordon.value(source) == in_node(source)


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Africa/Monrovia"])
def test_dates_agree_with_node_where_offsets_have_seconds(cordon, zone):
    source = """
        const moved = new Date(2006, 2, 20, 12), Later = class extends Date {};
        const dates = [new Date(1850, 0, 1), new Later(1970, 0, 1), new Date('1850-01-01T00:00'),
                       new Date(Date.parse('Jan 1 1970')), new Date(0)];
        return [dates.map(d => [+d, d.toLocaleString(), d.getDate(), d.getSeconds(), d.getYear(),
                                d.getTimezoneOffset(), d.constructor === Date]),
                [2025, 99, 1850].map(year => moved.setYear(year)), Date().split('GMT')[1]]"""
    assert cordon.value(source, "--time-zone", zone) == in_node(source, zone=zone)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("(1234.5).toLocaleString('de-DE', {style: 'currency', currency: 'EUR'})", "1.234,50\xa0€"),
        ("12345678901234567890n.toLocaleString('en-IN')", "1,23,45,67,89,01,23,45,67,890"),
        ("new Intl.NumberFormat().format('9007199254740993.25')", "9,007,199,254,740,993.25"),
        (
            "new Intl.NumberFormat('en', {notation: 'compact'}).formatRange(1e3, 5e3)",
            "1K \u2013 5K",
        ),
        ("[1234.5, new Date(0)].toLocaleString('de')", "1.234,5,1.1.1970, 00:00:00"),
        ("'İI'.toLocaleLowerCase('tr') + 'i'.toLocaleUpperCase('tr')", "i\u0131İ"),
        (
            "['z', 'ä'].sort(new Intl.Collator('sv').compare) +"
            " ['z', 'ä'].sort(new Intl.Collator('de').compare)",
            "z,ää,z",
        ),
        ("new Date(1e12).toLocaleTimeString()", "1:46:40 AM"),
        (
            "new Date(0).toLocaleTimeString('en', {hour: 'numeric', dayPeriod: 'long'})",
            "12 in the morning",
        ),
        ("new Date(-2e13).toLocaleDateString('en', {era: 'short'})", "3/23/1336 AD"),
        ("new Date(1e12).toLocaleDateString('en-CA')", "2001-09-09"),
        ("new Date(1e12).toLocaleString('en-CA', {dateStyle: 'short'})", "2001-09-09"),
        ("new Date(1e12).toLocaleString('en-CA', {year: 'numeric', month: '2-digit'})", "2001-09"),
        ("new Date(1e12).toLocaleString('en-CA', {dateStyle: 'medium'})", "Sep 9, 2001"),
        # Both countries changed their clocks after ICU 72 came out.
        ("new Date('2025-07-01').toLocaleTimeString('sv', {timeZone: 'Asia/Almaty'})", "05:00:00"),
        (
            "new Date('2025-07-01').toLocaleTimeString('sv', {timeZone: 'America/Asuncion'})",
            "21:00:00",
        ),
    ],
)
def test_answers(cordon, source, expected):
    assert cordon.value(f"return {source}") == expected


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("(1).toLocaleString('en_US')", "en_US"),
        ("(1).toLocaleString('en', {style: 'currency'})", "currency"),
        ("(1).toLocaleString('en', {style: 'unit', unit: 'parsec'})", "parsec"),
        ("(1).toLocaleString('en', {roundingMode: 'up'})", "roundingMode"),
        ("(1).toLocaleString('en', {numberingSystem: 'roman'})", "numberingSystem"),
        ("new Date(0).toLocaleString('en', {timeZone: 'Mars/Olympus'})", "Mars/Olympus"),
        ("new Date(0).toLocaleString('en', {calendar: 'lunar'})", "calendar"),
        ("new Date(0).toLocaleString('en', {dateStyle: 'long', year: 'numeric'})", "year"),
        ("new Date(0).toLocaleString('en', {timezone: 'Asia/Tokyo'})", "mean timeZone?"),
        ("'a'.localeCompare('b', 'en', {collation: 'pinyin'})", "collation"),
    ],
)
def test_what_is_not_supported_throws(cordon, source, named):
    error = cordon.error(source)
    assert error["name"] in ("RangeError", "TypeError") and named in error["message"]


LOCAL = """[(1234.5).toLocaleString(), new Date(0).getHours(), new Date(2025, 6, 1).toISOString(),
            new Date(0).toLocaleString(), Intl.DateTimeFormat().resolvedOptions().timeZone]"""
IN_BERLIN = ["1.234,5", 1, "2025-06-30T22:00:00.000Z", "1.1.1970, 01:00:00", "Europe/Berlin"]


def test_the_hosts_own_settings_change_nothing(cordon):
    cordon.env |= {"TZ": "Asia/Tokyo", "LC_ALL": "de_DE.UTF-8", "ICU_DATA": "/"}
    expected = ["1,234.5", 0, "2025-07-01T00:00:00.000Z", "1/1/1970, 12:00:00 AM", "UTC"]
    assert cordon.value(f"return {LOCAL}") == expected


@pytest.mark.parametrize("flags", [[], ["--no-store"]])
def test_a_resume_keeps_the_runs_locale_and_time_zone(cordon, flags):
    cordon.env["CORDON_SECRET"] = SECRET
    cordon.tool("ask", approval=True)
    settings = ["--locale", "de-DE", "--time-zone", "europe/berlin", *flags]
    paused = cordon.run(f"return [await ask({LOCAL}), {LOCAL}]", *settings)
    assert cordon.resume(paused, "--approve", "all")["value"] == [IN_BERLIN] * 2


def test_local_times_that_are_skipped_or_repeated(cordon):
    source = """return [new Date(2025, 2, 9, 2, 30), new Date('2025-11-02T01:30')]
                  .map((date) => [date.toISOString(), date.getTimezoneOffset()])"""
    assert cordon.value(source, "--time-zone", "America/New_York") == [
        ["2025-03-09T07:30:00.000Z", 240],
        ["2025-11-02T05:30:00.000Z", 240],
    ]


@pytest.mark.parametrize(
    "flags", [("--locale", "en_US"), ("--locale", "zz"), ("--time-zone", "../etc/localtime")]
)
def test_an_unknown_default_stops_the_run_before_it_starts(cordon, flags):
    result = cordon.run("console.log(1)", *flags)
    assert (result["error"]["code"], result["logs"]) == ("RUN_ERROR", [])
    assert flags[1] in result["error"]["message"]


def test_no_locale_or_zone_makes_icu_look_for_a_file(release):
    """The filter would kill the worker."""
    source = """
        const letters = [..."abcdefghijklmnopqrstuvwxyz"], all = Intl.supportedValuesOf;
        const pairs = letters.flatMap(a => letters.map(b => a + b));
        const tags = Intl.DateTimeFormat.supportedLocalesOf(pairs);
        const full = {dateStyle: 'full', timeStyle: 'full'}, date = new Date(1e12);
        const seen = new Set();
        for (const tag of tags)
          seen.add(date.toLocaleString(tag, full) + 'a'.localeCompare('b', tag) +
            (2).toLocaleString(tag, {style: 'currency', currency: 'EUR', currencyDisplay: 'name'}) +
            (2).toLocaleString(tag, {style: 'unit', unit: 'meter-per-day'}) +
            new Intl.RelativeTimeFormat(tag).format(2, 'day') +
            new Intl.ListFormat(tag).format('ab') +
            [...new Intl.Segmenter(tag, {granularity: 'word'}).segment('今日 สวัสดี ສະບາຍດີ')].length);
        for (const timeZone of all('timeZone'))
          date.toLocaleString('de', {timeZone, timeZoneName: 'shortGeneric'});
        for (const calendar of all('calendar'))
          for (const tag of ['he', 'ja', 'zh']) date.toLocaleString(tag, {calendar, ...full});
        const keys = ['calendar', 'collation', 'currency', 'numberingSystem', 'timeZone', 'unit'];
        return [seen.size, ...keys.map(all)]"""
    count, *lists = release.value(source)
    assert count > 100
    assert all(len(names) > 10 and names == sorted(set(names)) for names in lists)


def test_icus_memory_counts_and_is_given_back(release):
    make = "new Intl.DateTimeFormat('de', {dateStyle: 'full'})"
    assert release.value(f"for (let i = 0; i < 3000; i++) {make}; return 1", "--memory", "16M") == 1
    hoard = f"for (const all = []; ; ) all.push({make})"
    assert release.error(hoard, "--memory", "16M")["code"] == "RUN_MEMORY_LIMIT"
