import base64
import html
import re
import shutil
import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

import ebrank
from ebrank.report import analyse, plot_predictive, plot_trace, write_report
from ebrank.report.page.sampler_checks import predictive_check
from ebrank.report.page.unit_table import unit_table

SCHOOLS = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
STANDARD = ebrank.NormalMixture([1], [0], [1])
MARKUP = "</script><img src=x onerror=alert(1)>"
IDS = [MARKUP, r"$\nosuch$", "{{ 7*7 }}", "東京", "007", *(f"ward {n}" for n in range(145))]


def words(path):
    """The page's text, with single spaces."""
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", path.read_text("utf-8"))).split())


@pytest.fixture(scope="module")
def wards(tmp_path_factory):
    """A study with awkward ids and two unusable rows: its ranks, and its report."""
    rng = np.random.default_rng(0)
    se = np.exp(rng.uniform(-1, 0.5, len(IDS)))
    estimate = rng.normal(0, np.hypot(1.5, se))
    estimate[:5], se[:5] = [7, 6.5, 6, 5.5, 5], 0.5
    estimate[10], se[11] = np.nan, 0
    columns = {"estimate": ("unit", estimate), "se": ("unit", se)}
    data = xr.Dataset(columns, {"unit": IDS})
    folder = tmp_path_factory.mktemp("wards")
    source = folder / "a&b {{ 1 }}.csv"
    source.write_text("abc")
    with warnings.catch_warnings(action="error"):
        page = write_report(data, folder / "report.html", top=10, inputs=source, title="<i>Wards")
    return ebrank.rank(data, top=10), page


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def tab(browser, wards):
    """The report in a browser, which must log nothing and ask for nothing but the page."""
    tab, events = browser.new_page(viewport={"width": 1280, "height": 720}), []
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda happened: events.append(happened))
    tab.on("request", lambda request: events.append(request.url))
    tab.goto(wards[1].as_uri())
    yield tab
    tab.close()
    assert events == [wards[1].as_uri()]


def column(tab, number):
    return tab.locator(f"#units tbody td:nth-child({number})").all_text_contents()


def test_the_table_sorts_searches_and_grows(tab, wards):
    ranks = wards[0].to_dataframe().dropna(subset="top_rank")
    assert column(tab, 2)[:10] == list(ranks.sort_values("top_rank").index[:10])
    assert len(column(tab, 2)) == 20
    for ascending in (True, False):
        tab.get_by_role("button", name="Raw estimate").click()
        assert column(tab, 2)[:3] == list(
            ranks.sort_values("estimate", ascending=ascending).index[:3]
        )
    tab.get_by_role("button", name="Id").click()
    tab.fill("#search", "WARD 14")
    assert column(tab, 2) == ["ward 14", *(f"ward {n}" for n in range(140, 145))]
    tab.fill("#search", "nowhere")
    assert column(tab, 2) == [] and "No row" in tab.inner_text("#shown")
    tab.fill("#search", "")
    tab.click("#more")
    tab.click("#more")
    assert len(column(tab, 2)) == 148 and tab.is_hidden("#more")


def test_the_answer_fits_the_first_screen_and_every_figure_loads(tab):
    for width, height in ((1280, 720), (390, 844)):
        tab.set_viewport_size({"width": width, "height": height})
        box = tab.locator("#answer").bounding_box()
        assert box["y"] + box["height"] <= height
        assert tab.evaluate("document.documentElement.scrollWidth") == width
    assert tab.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7
    assert tab.inner_text("h1") == "<i>Wards"
    assert not re.search("posterior|Bayes|shrink|θ", tab.inner_text("#answer"))


def test_the_page_gives_the_answer_and_accounts_for_its_input(wards):
    ranks, page = wards
    text = words(page)
    expected = float(ranks.top_probability.where(ranks.top_rank <= 10).sum())
    sure = int((ranks.top_probability >= 0.9).sum())
    for part in (
        "Yes, the units really differ.",
        f"About {round(expected, 1):g} of the 10.",
        f"Start with the first {sure} in the table",
        "auto (used here)",
        "this ranking loses",
        "150 read, 148 ranked",
        "1 row with missing estimate: ward 5",
        "1 row with se not positive: ward 6",
        "a&b {{ 1 }}.csv (3 bytes, SHA-256 ba7816bf8f01cfea414140de5dae2223",
        "prior='auto', top=10, rng=0",
        f"numpy {np.__version__}",
    ):
        assert part in text


def test_ids_stay_text_in_the_page_and_its_figures(wards):
    source = wards[1].read_text("utf-8")
    assert MARKUP not in source and all(id in words(wards[1]) for id in IDS[:5])
    picture = base64.b64decode(re.search('base64,([^"]*)', source)[1]).decode()
    assert all(f">{id}<" in picture for id in IDS[1:5])


def test_a_large_study_lists_its_best_rows_only():
    estimate = np.random.default_rng(0).normal(size=30_000)
    table = unit_table(analyse(estimate, 1.0, prior=STANDARD, top=50))
    assert table.columns[1].cells == [str(unit) for unit in np.argsort(-estimate)[:1000]]
    assert sum(table.listed) == 50


def test_a_study_too_small_to_check_gets_the_same_page_twice(tmp_path):
    path = tmp_path / "few.html"
    first = write_report([1.0, 3, 9], path, se=1.0).read_bytes()
    assert "Other priors could not be compared. Too few" in words(path)
    assert write_report([1.0, 3, 9], path, se=1.0).read_bytes() == first


def test_selected_rows_are_noted(tmp_path):
    z = np.random.default_rng(0).normal(0, 2, 2000)
    with pytest.warns(ebrank.EbrankWarning, match="0.05") as raised:
        page = write_report(z[abs(z) > 1.96], tmp_path / "cut.html", se=1.0, by="magnitude")
    assert len(raised) == 1 and str(raised[0].message) in words(page)
    assert "It needs a whole study" in words(page)


def test_a_refusal_leaves_an_earlier_page_alone(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    for message, arguments, options in (
        ("top list", (SCHOOLS[0], path), {"se": SCHOOLS[1], "top": 8}),
        ("is an input", (SCHOOLS[0], path), {"se": SCHOOLS[1], "inputs": [path]}),
        ("must end in .html", (SCHOOLS[0], tmp_path / "report.csv"), {"se": SCHOOLS[1]}),
        ("as se=", SCHOOLS, {}),
    ):
        with pytest.raises(ebrank.InputError, match=message):
            write_report(*arguments, **options)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_a_hierarchical_fit_adds_its_checks(tmp_path):
    page = write_report(SCHOOLS[0], tmp_path / "schools.html", se=SCHOOLS[1], prior="hierarchical")
    text = words(page)
    assert "No sign of it." in text and "Do not treat these units as better" in text
    for check in ("R-hat", "ESS", "Divergences", "Posterior predictive check", "LOO"):
        assert f"{check} Good: " in text
    assert "Trace of tau" in text and "Ranks of mu" in text


def test_a_failed_sampler_is_on_the_first_screen(tmp_path):
    apart = np.random.default_rng(0).normal(size=(2, 200)) + np.array([[0], [5]])
    record = SimpleNamespace(
        posterior=xr.Dataset({"mu": (("chain", "draw"), apart)}),
        sample_stats=xr.Dataset({"diverging": (("chain", "draw"), apart > 7)}),
    )
    prior = replace(STANDARD, inference_data=record)
    text = words(write_report([1.0, 3, 9], tmp_path / "failed.html", se=1.0, prior=prior))
    assert "Do not use these results." in text and "Beware: the chains disagree." in text
    with pytest.raises(ebrank.InputError, match="choose from mu"):
        plot_trace(prior, "tau")
    with pytest.raises(ebrank.InputError, match="hierarchical"):
        plot_predictive(STANDARD)


def test_the_predictive_check_sees_a_tail_that_the_model_lacks():
    observed, *replicated = np.sort(np.random.default_rng(0).normal(size=(1000, 50)))
    assert predictive_check(observed, np.array(replicated)).passed
    observed[-1] = 6
    assert "highest z-score" in predictive_check(observed, np.array(replicated)).verdict


def test_an_estimate_rounded_to_zero_does_not_fail_the_predictive_check():
    observed, *replicated = np.sort(abs(np.random.default_rng(0).normal(size=(1000, 50))))
    observed[0] = 0
    assert predictive_check(observed, np.array(replicated), symmetric=True).passed


@pytest.mark.parametrize(
    ("table", "noun", "raw"),
    [
        ("successes,trials\na,0,10\nb,7,20\nc,40,50", "rate", [0.8, 0.35, 0]),
        ("observed,expected\na,0,4\nb,10,8\nc,60,20", "ratio", [3, 1.25, 0]),
        ("OR,SE\na,0.5,0.1\nb,1.2,0.1\nc,3,0.1", "ratio", [3, 1.2, 0.5]),
    ],
)
@pytest.mark.parametrize("given", [str, ebrank.read])
def test_the_table_gives_rates_and_ratios_as_such(tmp_path, monkeypatch, given, table, noun, raw):
    monkeypatch.setattr("ebrank.report.page.figures._source", lambda *_: "")
    (tmp_path / "study.csv").write_text(f"id,{table}\n")
    page = write_report(given(tmp_path / "study.csv"), tmp_path / "page.html", by="effect")
    rows = [row.split("</td><td>") for row in re.findall("--p:.*", page.read_text("utf-8"))]
    assert [float(row[5]) for row in rows] == raw
    assert raw[1] < float(rows[0][3]) <= raw[0]
    assert f"Raw {noun}" in words(page) and "on the scale used for ranking" in words(page)


def test_units_with_no_chance_are_in_their_overall_order():
    analysis = analyse([60, 50, 30, 20, 10.0], [1, 1, 1, 1, 5], top=1)
    assert analysis.ranks.top_rank.values.tolist() == [1, 2, 4, 5, 3]
    assert unit_table(analysis).columns[1].cells == list("01234")
