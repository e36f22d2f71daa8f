"""Runs a local server, and opens its page in Chromium."""

import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium")
TIMEOUT_SECONDS = 120  # For a busy machine that has yet to compile the kernels.


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_server(command, port, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            yield process
        finally:
            process.terminate()


@contextmanager
def open_page(url):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1400, "height": 800})
        page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        page.goto(url)
        yield page
        browser.close()
