"""The coordinator's page and report.html, in headless Chromium."""

import json
import signal

import numpy as np
import pytest
from browser import Browser
from etcd import Etcd
from harness import ENDLESS, Cistern, overrides, step_of, wait_until
from watching import HTTP, MARKUP, Endpoint

import cistern as library

CHARTS = ["Training loss", "Evaluation: auc", "Evaluation: logloss", "Samples a second", "Staleness in steps"]
TAG = "<script>alert(3)<!--<img>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Cistern(tmp_path_factory.mktemp("browser")) as commands, Browser(commands) as tab:
        yield tab


def figures(page):
    return dict(page.each("#figures .card", "[node.children[0].textContent, node.children[1].textContent]"))


def number(text):
    return float(text.replace(",", ""))


def assert_self_contained(page, *urls):
    assert page.evaluate("document.querySelectorAll('script').length") == 2
    assert page.evaluate("document.querySelectorAll('main :is(img, a, form, input, button, iframe)').length") == 0
    assert page.problems == []
    assert set(page.requests) - {"data:,"} <= set(urls)
    assert not [word for word in ("NaN", "undefined", "[object") if word in page.each("main")[0]]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "it is wider than the window"


def test_the_report_shows_the_run(browser, trained):
    url, summary = (trained.folder / "report.html").as_uri(), trained.summary()
    page = browser.open(url)
    assert page.each("#heading .state") == ["succeeded"]
    shown = figures(page)
    assert number(shown["Step"]) == summary["steps"]
    for title, value in (("auc", summary["eval"]["auc"]), ("Loss", trained.records("train")[-1]["loss"])):
        assert number(shown[title]) == pytest.approx(value, rel=1e-3)
    assert number(shown["Samples a second"]) == pytest.approx(summary["samples_per_second"], rel=0.05)
    assert number(shown["Staleness"]) == pytest.approx(summary["staleness"]["mean"], rel=0.05)

    assert page.each(".chart h2") == CHARTS
    points = page.each(".chart .line", "node.getAttribute('d').split('L').length")
    assert points == [len(trained.records(kind)) for kind in ("train", "eval", "eval", "train", "train")]
    assert page.each("#step dt") == ["Computing", "Waiting for the servers", "Waiting for data"]
    assert sum(number(text[:-1]) for text in page.each("#step dd") if "%" in text) == pytest.approx(100, abs=2)
    servers = [member for member in summary["members"] if member["role"] == "server"]
    assert [(name, number(keys), number(rows)) for name, keys, _, rows, *_ in page.rows("#servers")] == [
        (server["name"], server["keys_served"], server["rows"]) for server in servers
    ]
    assert len(servers) == 2 and all(row[2].endswith("iB") for row in page.rows("#servers"))
    assert sorted(row[0] for row in page.rows("#members")) == sorted(member["name"] for member in summary["members"])
    listed = [row[0].split() for row in page.rows("#checkpoints")]
    assert {name for name, *_ in listed} == {path.name for path in (trained.folder / "checkpoints").glob("step-*")}
    assert (summary["best"]["step"], ["best"]) in [(step_of(name), marks) for name, *marks in listed]
    assert_self_contained(page, url)
    assert_self_contained(browser.open(url, width=360), url)


def test_the_page_follows_a_job_whose_names_are_markup(cistern, browser, job):
    settings = {"name": MARKUP, f"evaluation.sets.{TAG}.data": str(job.parent / "train.csv")}
    run = cistern.start_coordinator(job, *overrides(ENDLESS | settings | {"evaluation.every_steps": 20}), *HTTP)
    url = Endpoint(run.process).await_ready().url
    page = browser.open(url)
    assert page.each("h1") == [MARKUP] and page.each("#heading .state") == ["waiting"]
    assert "server" in page.each("#notices")[0] and figures(page)["Evaluation"] == "–"

    for role, *more in (["server"], ["evaluator"], ["trainer", "--pad-steps", "20ms"]):
        cistern.start_member(role, run.address(), *more)
    run.process.until(lambda: page.each(".chart h2") == CHARTS, "the curves")
    assert number(figures(page)["Step"]) >= 20 and page.each("#heading .state") == ["training"]
    assert any(key.startswith(TAG) for key in page.each(".chart .key"))
    assert_self_contained(page, url, url + "page.json")

    run.process.signal(signal.SIGINT)
    run.wait(128 + signal.SIGINT)
    wait_until(lambda: "has not answered" in "".join(page.each("#notices")), "the page to notice the end")
    report = (run.folder / "report.html").as_uri()
    for width in (1280, 360):
        page = browser.open(report, width)
        assert page.each("h1") == [MARKUP] and page.each("#heading .state") == ["stopped"]
        assert page.evaluate("document.title").startswith("</script><script>alert(1)")
        assert_self_contained(page, report)


def test_the_browser_would_refuse_an_outside_resource(browser, trained):
    page = browser.open((trained.folder / "report.html").as_uri())
    assert not page.evaluate(
        "new Promise(done => Object.assign(new Image, {onload: () => done(true), onerror: () => done(false),"
        " src: 'summary.json'}))"
    )
    wait_until(lambda: page.each("h1") and page.problems, "the browser's complaint")
    assert "Content Security Policy" in page.problems[0]


def test_a_service_shows_its_tables_and_its_load(cistern, browser):
    run = cistern.start_coordinator(*HTTP)
    cistern.start_member("server", run.address())
    url = Endpoint(run.process).url
    with library.connect(run.address()) as client:
        table = client.table(TAG, dim=4, optimizer={"type": "sgd", "lr": 1})
        table.push(np.arange(1234), np.ones((1234, 4), np.float32)).result()
        page = browser.open(url)
        run.process.until(lambda: figures(page).get("Rows") == "1,234" and page.each(".chart h2"), "the rows")
        assert page.each(".chart h2")[:2] == ["Keys a second", "Rows"] and figures(page)["Clients"] == "1"
    assert page.rows("#tables") == [[TAG, "sgd", "4 a row"]]
    assert_self_contained(page, url, url + "page.json")


def test_a_standby_says_that_it_is_one(cistern, browser):
    flags = Etcd(cistern).start().flags
    Endpoint(cistern.start_coordinator(*flags, *HTTP).process).await_ready()
    url = Endpoint(cistern.start_coordinator(*flags, *HTTP).process).url
    page = browser.open(url)
    assert page.each("#heading .state") == ["standby"] and figures(page) == {}
    assert_self_contained(page, url, url + "page.json")


def test_a_launcher_serves_the_page_and_leaves_a_report_when_its_coordinator_cannot(cistern, browser, job):
    run = cistern.start_training(job, ENDLESS, *HTTP)
    endpoint = Endpoint(run.process)
    endpoint.await_metric("cistern_job_loss", 0.01)
    assert json.loads(endpoint.get("/page.json")[1])["live"]
    run.process.signal(signal.SIGQUIT)
    url = (run.wait(128 + signal.SIGQUIT).folder / "report.html").as_uri()
    page = browser.open(url)
    assert page.each("#heading .state") == ["stopped"] and "Quit" in page.each("#notices")[0]
    assert "Training loss" in page.each(".chart h2")
    assert_self_contained(page, url)
