"""The JavaScript client as developers get it: installed with npm in Node, and imported from the server in Chromium."""

import json
import re
import shutil
import subprocess
import threading
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import jiwer
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.client.scripted import READY, cut, say, scripted, segment
from tests.npm import npm_install
from tests.servers import ROOT, free_port, http_url, process_server, thread_server
from tests.support import sample, silence, wer, words
from whisper_live import __version__
from whisper_live.protocols.handshake import Handshake

PACKAGE, MANUAL = ROOT / "whisper_live/client/js", ROOT / "docs/javascript.md"
NODE = "node", "--experimental-websocket", "--no-warnings"
"""Node 20 needs the first flag, and later versions accept it."""

INTERRUPTED = """async (transcribe, url, samples, midSpeech) => {
    // The first 5 s end within a sentence. The rest is spoken once the test has killed the server. Meanwhile single
    // samples trickle in, or a slow server would take the audio to have stopped, and complete the text in mid-word.
    const events = [];
    let killed, reported;
    async function* audio() {
        for (let at = 0; at < samples.length; ) {
            const waits = at >= 80000 && !killed;
            if (waits) await new Promise((resolve) => setTimeout(resolve, 100));
            yield Int16Array.from(samples.slice(at, (at += waits ? 1 : 1600)));
        }
    }
    for await (const event of transcribe(url, audio(), { language: "en", word_timestamps: true })) {
        events.push(event);
        if ((event.committed || event.type === "final") && !reported) reported = midSpeech() ?? true;
        if (event.state === "reconnecting") killed = true;
    }
    return events;
}"""
USAGE = """import { KeyError, microphone, transcribe, type TranscriptEvent } from "whisper-live-client";
const source = await microphone({ deviceId: "usb" });
for await (const event of transcribe(new URL("ws://host"), source, { redact: ["pci"], apiKey: "key" })) {
    if (event.type === "final") event.words?.map(({ word, start }) => word + start.toFixed(1));
    // @ts-expect-error Only some events have a text.
    event.text;
}
// @ts-expect-error The option is misspelt.
const events: AsyncIterable<TranscriptEvent> = transcribe("ws://host", [new Float32Array(1)], { langauge: "en" });
const error: Error = new KeyError();
"""


def pcm(audio):
    return (audio * 32767).astype("<i2")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    npm_install(folder, PACKAGE, "typescript@7")
    return folder


@pytest.fixture
def run(project):
    """Transcribe in Node. Returns the events, and what was thrown as one of the type "error"."""

    def run(url, audio="[new Int16Array(48000)]", **options):
        script = f"""import {{ transcribe }} from "whisper-live-client";
            const print = (event) => console.log(JSON.stringify(event));
            try {{ for await (const event of transcribe("{url}", {audio}, {json.dumps(options)})) print(event); }}
            catch (error) {{ print({{ type: "error", name: error.constructor.name, message: error.message }}); }}"""
        printed = subprocess.check_output([*NODE, "--input-type=module", "--eval", script], cwd=project, timeout=60)
        return list(map(json.loads, printed.splitlines()))

    return run


def of_type(kind, events):
    return [event for event in events if event["type"] == kind]


def test_no_word_is_lost_or_doubled_when_the_server_is_killed(project, page):
    story, port = sample("story"), free_port()
    samples = pcm(np.append(story.audio, silence(0.5))).tolist()
    (project / "killed.js").write_text(
        f"""import {{ transcribe }} from "whisper-live-client";
        const events = await ({INTERRUPTED})(transcribe, "ws://127.0.0.1:{port}", {samples}, () => console.log());
        console.log(JSON.stringify(events));"""
    )
    in_chromium = f"""async (samples) => {{
        const {{ transcribe }} = await import("http://127.0.0.1:{port}/client.js");
        await new Promise((midSpeech) => {{
            window.events = ({INTERRUPTED})(transcribe, "http://127.0.0.1:{port}", JSON.parse(samples), midSpeech);
        }});
    }}"""
    with ExitStack() as stack:
        first = stack.enter_context(process_server(port=port))
        node = stack.enter_context(subprocess.Popen([*NODE, "killed.js"], cwd=project, stdout=subprocess.PIPE))
        stack.callback(node.kill)
        page.goto(http_url(first.url, "/health"))
        page.evaluate(in_chromium, json.dumps(samples))
        node.stdout.readline()
        first.process.kill()
        stack.enter_context(process_server(port=port))
        heard = json.loads(node.stdout.readline()), page.evaluate("events")
        assert node.wait(30) == 0

    for events in heard:
        finals = of_type("final", events)
        text = "".join(final["text"] for final in finals)
        errors = jiwer.process_words(" ".join(words(story.text)), " ".join(words(text)))
        assert (errors.deletions, errors.insertions) == (0, 0), jiwer.visualize_alignment(errors)
        assert text == "".join(word["word"] for final in finals for word in final["words"])
        assert len(of_type("ready", events)) == 2
        shown = ""
        for event in events:
            assert text.startswith(shown + event.get("committed", ""))
            shown += event["text"] if event["type"] == "final" else ""


@pytest.fixture
def other_site(tmp_path):
    """Serves the files of `tmp_path`, on another port than the server's."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


@pytest.fixture(scope="module")
def url_with_key():
    with thread_server(api_key="open sesame") as url:
        yield url


def test_the_example_for_browsers_runs_on_another_site(page, server_url, other_site, tmp_path):
    example = (ROOT / "examples/captions.html").read_text()
    assert len(example.splitlines()) <= 10
    assert example in MANUAL.read_text()
    (tmp_path / "index.html").write_text(example.replace("http://127.0.0.1:9090", http_url(server_url)))
    page.goto(other_site)
    page.get_by_role("button").click()
    expect(page.locator("#finals")).to_contain_text(re.compile("river|boat", re.IGNORECASE))


def test_another_site_is_told_of_the_key_though_it_cannot_read_the_refusal(page, url_with_key, other_site):
    page.goto(other_site)
    script = "async (url) => (await import(`${url}/client.js`)).transcribe(url, []).next().catch(String)"
    assert "Check the API key" in page.evaluate(script, http_url(url_with_key))


def test_a_microphone_that_is_stopped_ends_the_loop_and_is_released(page, server_url):
    page.goto(http_url(server_url, "/health"))
    script = """async () => {
        const { microphone, transcribe } = await import("/client.js");
        const source = await microphone();
        for await (const { type } of transcribe(location.origin, source)) if (type === "ready") source.stop();
        return microphones[0].readyState;
    }"""
    assert page.evaluate(script) == "ended"


def test_the_example_for_node_runs_with_a_key_and_a_wrong_one_is_named(project, run, url_with_key, monkeypatch):
    assert Path(shutil.copy(ROOT / "examples/transcribe.mjs", project)).read_text() in MANUAL.read_text()
    monkeypatch.setenv("WHISPER_LIVE_API_KEY", "open sesame")
    audio = pcm(sample("sentence").audio).tobytes()
    printed = subprocess.check_output([*NODE, "transcribe.mjs", url_with_key], cwd=project, input=audio)
    assert wer(sample("sentence").text, printed.decode()) < 0.2
    assert run(url_with_key, apiKey="wrong")[-1]["name"] == "KeyError"


def test_the_served_module_needs_no_other_file(server_url, tmp_path, project):
    (tmp_path / "client.mjs").write_text(httpx.get(http_url(server_url, "/client.js")).text)
    script = (
        "import('./client.mjs').then(({ transcribe, microphone }) => console.log(transcribe.name, microphone.name))"
    )
    assert subprocess.check_output([*NODE, "--eval", script], cwd=tmp_path) == b"transcribe microphone\n"


def test_the_types_fit_the_code_a_users_program_and_the_handshake(project):
    (project / "usage.ts").write_text(USAGE)
    tsc = project / "node_modules/.bin/tsc", "--noEmit", "--target", "esnext", "--module", "nodenext"
    subprocess.run([*tsc, "--strict", "--lib", "esnext", "usage.ts"], cwd=project, check=True)
    subprocess.run([*tsc, "--allowJs", "--checkJs", "--strict", "false", *PACKAGE.glob("*.js")], check=True)

    declared = re.search(r"interface Handshake {(.*?)\n}", (PACKAGE / "index.d.ts").read_text(), re.DOTALL)[1]
    own = re.search(r"OWN_KEYS = (.*?);", (PACKAGE / "transcribe.js").read_text(), re.DOTALL)[1]
    assert {*re.findall(r"(?m)^  (\w+)\?", declared), *re.findall(r"\w+", own)} == Handshake.model_fields.keys()
    assert json.loads((PACKAGE / "package.json").read_text())["version"] == __version__


@pytest.mark.parametrize(
    ("audio", "options", "cause"),
    [
        ("[]", {"language": "Klingon"}, "is not one that Whisper knows"),
        ("[]", {"audio_format": "webm"}, "audio_format is no option"),
        ("[]", {"channels": 0}, "whole numbers"),
        ("[Buffer.from('RIFF....WAVEfmt ')]", {}, "this is a file"),
        ("new Int16Array(9)", {}, "it gave a Number"),
    ],
)
def test_bad_input_is_named(run, server_url, audio, options, cause):
    assert cause in run(server_url, audio, **options)[-1]["message"]


def test_a_server_that_is_not_there_or_stays_full_is_given_up(run, dead_url):
    assert run(dead_url)[-1]["message"] == "The server cannot be reached."
    with scripted(*[lambda socket, _: socket.close(1013, "No room")] * 9) as (url, _):
        assert run(url, retrySeconds=0.3)[-1]["message"] == "No room (gave up after 0.3 s)."


def test_a_resume_keeps_the_link_and_asks_for_the_missing_translations(run):
    handshakes, frames = [], []
    one, two = segment(" One.", 0, 1), segment(" Two.", 1, 3)
    eins, zwei = ({**final, "text": text, "target_language": "de"} for final, text in ((one, "Eins."), (two, "Zwei.")))

    def first(socket, handshake):
        handshakes.append(handshake)
        say(socket, **READY, watch_url="http://inner/watch/a", broadcast_key="k" * 32)
        frames.extend(iter(socket.recv, "END_OF_AUDIO"))
        say(socket, segments=[segment(" Um", 0, 1, False)], final_until="0")
        say(socket, final_until="0.1")
        say(socket, segments=[one, two], final_until="3", end_of_turn=True)
        say(socket, translated_segments=[eins])
        socket.ping().wait()
        cut(socket)

    def second(socket, handshake):
        handshakes.append(handshake)
        say(socket, **READY)
        socket.recv()
        say(socket, translated_segments=[eins, zwei])

    stereo_cut_within_samples = "[new Uint8Array(1001), new Uint8Array(192000 - 1001)]"
    with scripted(first, second) as (url, _):
        events = run(url, stereo_cut_within_samples, channels=2, translate_to=["German"], broadcast=True)
    assert [(event["type"], event["text"]) for event in events if "text" in event] == [
        *(("partial", " Um"), ("partial", ""), ("final", " One."), ("final", " Two.")),
        *(("translation", "Eins."), ("translation", "Zwei.")),
    ]
    assert (len(of_type("end_of_turn", events)), of_type("error", events)) == (1, [])
    assert of_type("ready", events)[0]["watchUrl"] == http_url(url, "/watch/a")
    assert ([len(frame) % 4 for frame in frames], sum(map(len, frames))) == ([0] * len(frames), 192_000)
    assert "separate_channels" not in handshakes[0]
    assert (handshakes[1]["broadcast"], handshakes[1]["time_offset"]) == ("k" * 32, 3)
    assert handshakes[1]["untranslated"] == [{"text": " Two.", "start": 1, "end": 3, "target_language": "de"}]
