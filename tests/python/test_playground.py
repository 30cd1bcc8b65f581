"""The playground, in headless Chromium. IMPASTO_BROWSER names the program; otherwise it is Playwright's own."""

import json
import os
import re

import pytest
from media_files import data_uri, picture, sound, video
from playwright.sync_api import expect, sync_playwright
from scripted_models import PROSE, THOUGHT, Qwen, save_scripted
from serving import Server, wait_until

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ.get("IMPASTO_BROWSER") or None)


@pytest.fixture
def visit(browser):
    """Opens a server's page. The test fails if that throws, breaks its policy or asks any other host."""
    page = browser.new_page(viewport={"width": 1100, "height": 640})
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))

    def go(server):
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        page.goto(server.url)
        expect(page.locator("#model")).not_to_be_empty()
        return page

    yield go
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_scripted(tmp_path_factory.mktemp("scripted"), Qwen, "qwen3")


@pytest.fixture(scope="module")
def scripted(impasto, folder):
    with Server(impasto, folder) as server:
        yield server


@pytest.fixture(scope="module")
def diffusion(impasto, shared_data):
    with Server(
        impasto, shared_data / "models" / "small-diffusiongemma", served_model_name="small-diffusiongemma"
    ) as server:
        yield server


def ask(page, text):
    """The reply, once it has ended."""
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.locator(".assistant").last


def test_chats_with_history_thoughts_and_figures(visit, scripted):
    page = visit(scripted)
    page.get_by_label("Think first").check()
    reply = ask(page, "Hello<|thought|>")
    expect(reply.locator(".text")).to_have_text(PROSE)
    expect(reply.locator(".thoughts p")).to_have_text(THOUGHT)
    expect(reply.locator(".figures")).to_contain_text(re.compile(r"\d tokens/s1\.0 tokens/step"))

    again = "~" * 200  # so long that the first cue is out of reach
    page.get_by_label("Most tokens").fill("2")
    with page.expect_request("**/completions") as sent:
        expect(ask(page, again).locator(".figures")).to_contain_text("cut at the limit")
    assert [each["content"] for each in sent.value.post_data_json["messages"]] == ["Hello<|thought|>", PROSE, again]


def test_markup_stays_text(visit, scripted):
    markup = "<img src=x onerror=alert(1)><b>"
    page = visit(scripted)
    page.get_by_label("JSON schema", exact=True).fill(json.dumps({"const": markup}))
    expect(ask(page, markup).locator(".text")).to_have_text(json.dumps(markup))
    expect(page.locator(".user")).to_have_text(markup)
    assert page.locator("img").count() == 0


def test_a_bad_schema_is_explained_and_the_message_kept(visit, scripted):
    page = visit(scripted)
    schema = page.get_by_label("JSON schema", exact=True)
    schema.fill('{"type": ')
    expect(page.get_by_role("status")).to_contain_text("not JSON")
    assert ask(page, "Hello").count() == 0

    schema.fill('{"type": "colour"}')
    expect(ask(page, "Hello").locator(".error")).to_contain_text("colour")
    expect(page.get_by_label("Message", exact=True)).to_have_value("Hello")


def test_stop_cancels_the_reply(visit, scripted):
    page = visit(scripted)
    page.get_by_label("Most tokens").fill("60000")
    page.get_by_label("Message", exact=True).fill("Go on")
    page.get_by_role("button", name="Send").click()
    wait_until(lambda: scripted.metric("replies_running") == 1)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".assistant .error")).to_have_text("Stopped.")
    wait_until(lambda: scripted.metric("replies_running") == 0, seconds=10)


def test_asks_for_the_key(visit, impasto, folder):
    with Server(impasto, folder, api_key="sesame") as server:
        page = visit(server)
        page.get_by_label("API key").fill("sesame")
        expect(ask(page, "Hello<|prose|>").locator(".text")).to_have_text(PROSE)


def hand_over(page, event, name, type, content):
    """A file that is pasted or dropped."""
    page.evaluate(
        """([event, name, type, bytes]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name, {type}));
            const fields = {bubbles: true, cancelable: true, clipboardData: transfer, dataTransfer: transfer};
            document.body.dispatchEvent(new (event === "paste" ? ClipboardEvent : DragEvent)(event, fields));
        }""",
        [event, name, type, list(content)],
    )


def test_attaches_pictures_video_and_sound(visit, impasto, tmp_path):
    from tower_models import Checkpoint

    png, webm, wav = picture("PNG"), video("webm", "libvpx"), sound()
    with Server(impasto, Checkpoint("gemma4 small", tmp_path).folder, max_tokens=2) as server:
        page = visit(server)
        hand_over(page, "drop", "bark.wav", "audio/wav", wav)
        hand_over(page, "paste", "<b>cut.png", "image/png", png[:300])
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Attach").click()
        files = [("cat.png", "image/png", png), ("clip.webm", "video/webm", webm)]
        chooser.value.set_files([{"name": name, "mimeType": type, "buffer": content} for name, type, content in files])
        expect(page.locator("#tray figure")).to_have_count(4)
        expect(ask(page, "What?").locator(".error")).to_contain_text("truncated")

        page.get_by_role("button", name="Remove <b>cut.png").click()
        expect(ask(page, "What?").locator(".figures")).to_contain_text("tokens/s")
        expect(page.locator("#tray figure")).to_have_count(0)
        shown = page.locator(".user").last
        expect(shown.locator("img")).to_have_js_property("naturalWidth", 67)
        expect(shown.locator("video")).to_have_js_property("videoWidth", 70)
        expect(shown.locator("audio")).to_have_js_property("duration", 1)
        page.screenshot(path=tmp_path / "playground.png")

        with page.expect_request("**/completions") as sent:
            expect(ask(page, "And?").locator(".figures")).to_contain_text("tokens/s")
        assert sent.value.post_data_json["messages"][0]["content"] == [
            {"type": "image_url", "image_url": {"url": data_uri(png, "image/png")}},
            {"type": "video_url", "video_url": {"url": data_uri(webm, "video/webm")}},
            {"type": "text", "text": "What?"},
            {"type": "audio_url", "audio_url": {"url": data_uri(wav, "audio/wav")}},
        ]


def test_a_text_model_takes_no_files(visit, scripted):
    page = visit(scripted)
    expect(page.get_by_role("button", name="Attach")).to_be_hidden()
    hand_over(page, "drop", "cat.png", "image/png", picture("PNG"))
    expect(page.get_by_role("alert")).to_contain_text("cat.png was left out: this model takes text input")


def test_shows_the_canvas_as_it_resolves(visit, diffusion, tmp_path):
    page = visit(diffusion)
    page.get_by_label("Seed").fill("0")
    page.evaluate("""() => new MutationObserver(() => { window.sawDraft ||= !!document.querySelector(".piece"); })
        .observe(document.body, {childList: true, subtree: true})""")
    reply = ask(page, "Tell a story about a fox named Mira.")
    expect(reply.locator(".text")).to_contain_text("Mira")
    assert page.evaluate("window.sawDraft")
    assert reply.locator(".piece").count() == 0
    assert float(re.search(r"([\d.]+) tokens/step", reply.locator(".figures").inner_text())[1]) > 1

    slider = reply.get_by_label("Replay")

    def colours_at(frame):
        slider.fill(str(frame))
        pieces = reply.locator(".piece")
        return len(set(pieces.evaluate_all("all => all.map(each => getComputedStyle(each).backgroundColor)")))

    assert colours_at(max(range(int(slider.get_attribute("max"))), key=colours_at)) > 3
    page.screenshot(path=tmp_path / "playground.png")


def test_holds_a_canvas_to_the_schema(visit, diffusion):
    page = visit(diffusion)
    page.get_by_label("Hold replies").check()
    for decoder in ("block", "rolling"):
        page.get_by_role("button", name="New chat").click()
        page.get_by_label("Decoder").select_option(decoder)
        reply = ask(page, "Repeat this: Mira is 7 years old.")
        assert json.loads(reply.locator(".text").text_content()).keys() == {"name", "age"}
        expect(reply.locator(".figures")).to_contain_text("repair")
