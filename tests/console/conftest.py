import shutil
from contextlib import ExitStack

import pytest

from tests.console.rig import Alone
from tests.support.need import need


@pytest.fixture
def alone(shared_provider, tmp_path_factory):
    """Starts `callgate console`, with the options of `serve`. By default the console edits the policy."""
    with ExitStack() as running:

        def start(*args, policy=None, **options):
            program = Alone(
                tmp_path_factory.mktemp("console"), shared_provider.url, *args, policy=policy, **options
            )
            running.callback(program.stop)
            return program.start()

        yield start


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The option for each kind of store. None is the file in the state folder."""
    return request.getfixturevalue("postgres").database() if request.param == "postgres" else None


@pytest.fixture(scope="module")  # Playwright's event loop must be gone before other modules' async tests run.
def chromium():
    program = need(shutil.which("chromium"), "Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Nothing but loopback resolves, so a page that needed the internet would fail.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=program, args=[offline, "--no-proxy-server"])
        yield browser
        browser.close()


@pytest.fixture
def browser(chromium):
    """Opens tabs, each in a new profile. A script's error or a breach of the CSP fails the test."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    faults = []
    with ExitStack() as profiles:

        def tab(url, **options):
            page = profiles.enter_context(chromium.new_context(**options)).new_page()
            page.set_default_timeout(60_000)
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
            page.goto(url)
            page.wait_for_selector("main")
            return page

        yield tab
    assert not faults
