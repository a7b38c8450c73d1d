"""The dashboard in a real browser."""

import itertools
import json
import os

import pytest
from selenium import webdriver
from selenium.common import JavascriptException
from selenium.webdriver.chrome.service import Service

from tests.monitoring.support import program
from tests.support import KEYS, eventually, items_of, mostly, publish

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


def hostile(name):
    return f"{name}\"'></bdi><img src=x onerror=alert(1)><script>alert(2)</script>&amp;#%2f/.."


class Browser(webdriver.Chrome):
    def text(self, selector):
        """Of all that matches. The page replaces its elements, so none is held on to."""
        script = "return [...document.querySelectorAll(arguments[0])].map((own) => own.textContent).join('\\n')"
        return self.execute_script(script, selector)

    def find(self, selector):
        return eventually(
            lambda: next((own for own in self.find_elements("css selector", selector) if own.is_displayed()), None)
        )

    def listed(self):
        return self.execute_script("return [...document.querySelectorAll('.choice')].map((own) => own.dataset.item)")

    def look_up(self, user):
        self.find("#to-user").click()
        self.find("#user-id").clear()
        self.find("#user-id").send_keys(user, "\n")
        eventually(lambda: self.text("#who h1") == user)


@pytest.fixture(scope="module")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in [*FLAGS.split(), "disable-sync", "window-size=1300,1100", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with Browser(options, Service(program("chromedriver"))) as browser:
        yield browser


@pytest.fixture
def page(chromium, system):
    """In a new tab, which has no key. No script may fail, and nothing may break the content policy."""
    first = chromium.current_window_handle
    chromium.switch_to.new_window("tab")
    chromium.get(system.settings.http.url)
    yield chromium
    errors = [own["message"] for own in chromium.get_log("browser") if own["source"] != "network"]
    chromium.close()
    chromium.switch_to.window(first)
    assert errors == []


def test_it_asks_for_the_admin_key_and_then_shows_the_system(page, system):
    status = system.wait()
    for key, refusal in (("not-a-key", "not known"), (KEYS["read"], "'admin'")):
        page.find("#key").send_keys(key, "\n")
        eventually(lambda refusal=refusal: refusal in page.text("#refusal"))
    assert page.text("#tiles") == ""
    page.find("#key").send_keys(KEYS["admin"], "\n")
    eventually(lambda: f"{status.events_applied:,} in all" in page.text("#tiles") and page.text("#health") == "Healthy")
    assert "shard 2" in page.text("[data-stage=profile]")
    assert f"ranker{status.quality['ndcg']['ranker']:.1f}"[:-1] in page.text("#quality")
    assert all(name in page.text("#memory") for name in ("Redis", "route", "profile", "learn", "rank", "HTTP"))
    assert f"items{status.items:,}" in page.text("#tables")
    assert "applied" in page.text("#throughput .legend")

    urls = page.execute_script(
        "return [location.href, ...performance.getEntriesByType('resource').map((own) => own.name)]"
    )
    assert all(url.startswith(system.settings.http.url) and "key-for-the-tests" not in url for url in urls)
    assert page.execute_script("return [document.cookie, localStorage.length]") == ["", 0]
    page.find("#forget").click()
    eventually(
        lambda: page.execute_script("return !document.getElementById('login')?.hidden && !sessionStorage.length")
    )


def test_a_click_sends_an_event_and_changes_the_list(page, system):
    system.learn([{"user": "..", "item": "b1"}], wait=True)
    page.find("#key").send_keys(KEYS["admin"], "\n")
    page.look_up("..")
    assert "real event" in page.find(".caution").text
    assert mostly("".join(item[0] for item in page.listed())) == "b"
    first = page.listed()[0]
    page.find(".choice").click()
    eventually(lambda: f"Sent a click on {first}." in page.text("#outcome") and "2 events" in page.text("#who"))
    assert first not in page.listed()
    assert page.text("#history td.wide").split() == [first, "b1"]
    assert "kindb100%" in page.text("#profile")
    assert [own["item"] for own in system.export_user("..")["recent"]] == ["b1", first]
    system.erase_user("..")


def test_users_text_stays_text(page, system):
    user, seen, offered = map(hostile, ("user", "seen", "offered"))
    items = [
        {"item": item, "title": hostile(f"title-{item[0]}"), hostile("field"): hostile("value")}
        for item in (seen, offered)
    ]
    system.add_items(items, wait=True)
    system.add_users([{"user": user, "motto": hostile("motto")}])
    fans = itertools.count()

    def follows():
        system.learn(
            [{"user": f"fan{n}", "item": item} for n in itertools.islice(fans, 30) for item in (seen, offered)]
        )
        system.wait()
        return offered in items_of(system.recommend_for_session([seen], k=2))

    eventually(follows, 120)
    publish(
        system.settings.kafka,
        system.topics.events,
        [json.dumps({"user": "u", "item": "i", "ts": hostile("ts")}).encode()],
    )
    system.wait()
    system.learn([{"user": user, "item": seen, "device": hostile("context")}], wait=True)
    try:
        page.find("#key").send_keys(KEYS["admin"], "\n")
        eventually(lambda: "<script>alert(2)</script>" in page.text("#dead .code"))
        page.look_up(user)
        assert all(hostile(name) in page.text("#who") for name in ("user", "motto", "context"))
        assert hostile("title-s") == page.text("#history td.wide") == page.text("#windows td.wide")
        assert hostile("field") in page.text("#profile")
        assert hostile("title-o") in page.text("#list")
        page.find_elements("css selector", ".choice")[page.listed().index(offered)].click()
        eventually(lambda: hostile("title-o") in page.text("#outcome"))
        assert [own["item"] for own in system.export_user(user)["recent"]] == [seen, offered]
        assert page.find_elements("css selector", "main img, main script") == []
    finally:
        for item in (seen, offered):
            system.delete_item(item)
        system.erase_user(user)


def test_the_browser_refuses_to_parse_a_string_as_markup(page, http):
    assert http.get("/").headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    with pytest.raises(JavascriptException, match="TrustedHTML"):
        page.execute_script("document.body.innerHTML = '<b>markup</b>'")
    page.get_log("browser")
