"""URLs: every certificate is checked, playlists are fetched whole, and no secret reaches a message."""

import base64
import re
import shutil
import subprocess
import traceback
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soxr

from tests.audio.recordings import chained_ogg, read
from tests.audio.servers import certificate, rtmp, rtsp, tls_server, web_server
from tests.client.media import encode, likeness, write
from tests.support import sample
from whisper_live.audio.files import AudioFile, without_secrets
from whisper_live.errors import AudioError

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="no openssl to make certificates")


@pytest.fixture(scope="module")
def speech():
    return sample("story").audio[:48_000]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    authority = certificate(folder, "authority")
    return SimpleNamespace(
        authority=authority,
        signed=certificate(folder, "signed", "127.0.0.1", authority),
        misnamed=certificate(folder, "misnamed", "127.0.0.2", authority),
        self_signed=certificate(folder, "self_signed", "127.0.0.1"),
        camera=certificate(folder, "camera-00408c"),
    )


@pytest.fixture(scope="module")
def playlist(speech, tmp_path_factory):
    """The files of an HLS stream, by their paths."""
    folder = tmp_path_factory.mktemp("hls")
    write(str(folder / "a.m3u8"), speech, "hls", "aac", options={"hls_time": "1", "hls_list_size": "0"})
    return {f"/{file.name}": file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(params=["https", "playlist", "rtsps", "rtmps", "rtmps with a login"])
def serve(request, speech, playlist):
    """Starts a server with a certificate. Yields a URL with secrets, and a list of what the server has been told."""

    @contextmanager
    def start(shown):
        heard, kind = [], request.param
        if kind in ("https", "playlist"):
            with web_server(playlist | {"/a.mp4": encode(speech, "mp4", "aac")}, shown) as (url, heard):
                yield f"{url}/a.{'mp4' if kind == 'https' else 'm3u8'}", heard
        else:
            login = kind != "rtmps"
            talk = rtsp(speech, heard) if kind == "rtsps" else rtmp(soxr.resample(speech, 16_000, 22_050), heard, login)
            with tls_server(talk, shown) as port:
                yield f"{kind[:5]}://{'admin:secret@' * login}127.0.0.1:{port}/live/secret", heard

    return start


@pytest.mark.parametrize(
    ("shown", "trusted"),
    [("self_signed", None), ("self_signed", "camera"), ("camera", "self_signed"), ("misnamed", "authority")],
)
def test_a_server_that_is_not_trusted_is_told_nothing(serve, certificates, shown, trusted):
    with serve(getattr(certificates, shown)) as (url, heard), pytest.raises(AudioError) as failure:
        AudioFile(url, ca_file=trusted and getattr(certificates, trusted).file)
    assert re.search(r"certificate is not trusted \(.+\).*--ca_file", str(failure.value))
    assert "secret" not in "".join(traceback.format_exception(failure.value))
    assert heard == []


@pytest.mark.parametrize(
    ("shown", "trusted"),
    [("signed", "authority"), ("self_signed", "self_signed"), ("camera", "camera"), ("misnamed", "misnamed")],
)
def test_a_private_authority_or_a_servers_own_certificate_can_be_trusted(serve, certificates, speech, shown, trusted):
    with serve(getattr(certificates, shown)) as (url, _):
        audio, file = read(url, ca_file=getattr(certificates, trusted).file)
        assert likeness(audio, speech) > 0.9
        file.reopened(None).close()


def test_the_environment_may_name_the_certificate_and_the_check_may_be_switched_off(serve, certificates, monkeypatch):
    with serve(certificates.camera) as (url, _):
        assert len(read(url, verify_tls=False)[0]) > 45_000
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates.camera.file))
        assert len(read(url)[0]) > 45_000


def test_the_second_connection_of_an_rtmps_login_is_checked_too(certificates, speech):
    heard = []
    with tls_server(rtmp(speech, heard, login=True), certificates.signed, certificates.self_signed) as port:
        with pytest.raises(AudioError, match="not trusted"):
            AudioFile(f"rtmps://admin:secret@127.0.0.1:{port}/live/key", ca_file=certificates.authority.file)
        [request] = heard
        assert f"rtmps://127.0.0.1:{port}/live\0".encode() in request


def test_a_cameras_redirect_reaches_no_server_that_is_not_trusted(certificates, speech):
    def redirect(connection):
        connection.recv(4096)
        connection.sendall(f"RTSP/1.0 302 Moved\r\nCSeq: 1\r\nLocation: rtsps://127.0.0.1:{other}/a\r\n\r\n".encode())

    heard = []
    with (
        tls_server(rtsp(speech, heard), certificates.self_signed) as other,
        tls_server(redirect, certificates.signed) as port,
    ):
        with pytest.raises(AudioError):
            AudioFile(f"rtsps://127.0.0.1:{port}/a", ca_file=certificates.authority.file)
        assert heard == []


@pytest.mark.parametrize("target", ["/a.m3u8", "/a0.ts"])
@pytest.mark.parametrize("first", [None, "signed"])
def test_the_target_of_a_redirect_is_checked(certificates, playlist, first, target):
    with (
        web_server(playlist, certificates.self_signed) as (other, asked),
        web_server({"/go": other + target}, first and certificates.signed) as (url, _),
    ):
        with pytest.raises(AudioError, match="not trusted"):
            AudioFile(f"{url}/go", ca_file=certificates.authority.file)
        assert asked == []
        both = certificates.authority.file.with_name("both.pem")
        both.write_text(certificates.authority.file.read_text() + certificates.self_signed.file.read_text())
        assert len(read(f"{url}/go", ca_file=both)[0]) > 15_000


@pytest.mark.parametrize("moved", [b"a0.ts", b"a2.ts"])
@pytest.mark.parametrize("first", [None, "signed"])
def test_each_segment_of_a_playlist_is_checked(certificates, playlist, first, moved):
    with web_server(playlist, certificates.self_signed) as (other, asked):
        text = playlist["/a.m3u8"].replace(moved, f"{other}/".encode() + moved)
        with (
            web_server(playlist | {"/a.m3u8": text}, first and certificates.signed) as (url, _),
            pytest.raises(AudioError, match="not trusted"),
        ):
            read(f"{url}/a.m3u8", ca_file=certificates.authority.file)
    assert asked == []


def test_a_script_on_the_web_opens_no_other_url(playlist):
    with web_server(playlist | {"/list": b"ffconcat version 1.0\nfile a0.ts\n"}) as (url, asked):
        with pytest.raises(AudioError):
            read(f"{url}/list")
        assert "/a0.ts" not in asked


def test_a_playlist_on_the_web_opens_no_file(playlist, tmp_path):
    (tmp_path / "private.ts").write_bytes(playlist["/a0.ts"])
    text = re.sub(rb"a\d\.ts", (tmp_path / "private.ts").as_uri().encode(), playlist["/a.m3u8"])
    with web_server({"/a.m3u8": text}) as (url, _), pytest.raises(AudioError):
        read(f"{url}/a.m3u8")


def test_a_playlist_behind_a_password_a_master_playlist_and_a_redirect(playlist, speech):
    files = {f"/deep{path}": content for path, content in playlist.items()}
    files |= {"/watch": b"#EXTM3U\r\n#EXT-X-STREAM-INF:BANDWIDTH=1\r\nmoved.m3u8\r\n", "/moved.m3u8": "/deep/a.m3u8"}
    files["/watch"] += b"#EXT-X-STREAM-INF:BANDWIDTH=2\r\nmissing.m3u8\r\n"
    with web_server(files, authorization=f"Basic {base64.b64encode(b'me:p@ss').decode()}") as (url, _):
        audio, file = read(url.replace("//", "//me:p%40ss@") + "/watch")
    assert (likeness(audio, speech) > 0.95, file.warnings) == (True, [])


@pytest.mark.parametrize("options", [{"hls_flags": "single_file"}, {"hls_segment_type": "fmp4"}])
def test_a_playlist_of_byte_ranges_or_of_mp4_fragments(speech, tmp_path, options):
    write(str(tmp_path / "a.m3u8"), speech, "hls", "aac", options={"hls_time": "1", "hls_list_size": "0"} | options)
    with web_server({f"/{file.name}": file.read_bytes() for file in tmp_path.iterdir()}) as (url, _):
        audio, file = read(f"{url}/a.m3u8")
    assert (likeness(audio, speech) > 0.95, file.warnings) == (True, [])


def test_an_encrypted_playlist(playlist, speech):
    key, vector = bytes(range(16)), "07" * 16
    command = ["openssl", "aes-128-cbc", "-K", key.hex(), "-iv", vector]
    files = {path: subprocess.check_output(command, input=content) for path, content in playlist.items()}
    tag = f'#EXT-X-KEY:METHOD=AES-128,URI="key",IV=0x{vector}\n#EXTINF'.encode()
    with web_server(files | {"/key": key, "/a.m3u8": playlist["/a.m3u8"].replace(b"#EXTINF", tag, 1)}) as (url, _):
        audio, file = read(f"{url}/a.m3u8")
    assert (likeness(audio, speech) > 0.95, file.warnings) == (True, [])


def test_a_segment_that_is_missing_is_reported(playlist):
    with web_server(playlist | {"/a1.ts": None}) as (url, _):
        audio, file = read(f"{url}/a.m3u8")
    assert len(audio) > 30_000
    assert len(file.warnings) == 1


def test_a_telephone_recording_on_the_web(speech):
    with web_server({"/call.sln16": (speech * 32767).astype("<i2").tobytes()}) as (url, _):
        np.testing.assert_allclose(read(f"{url}/call.sln16")[0], speech, atol=1e-4)


def test_a_chained_ogg_stream_on_the_web(speech):
    with web_server({"/radio": chained_ogg(speech)}) as (url, _):
        audio, file = read(f"{url}/radio")
    assert (likeness(audio, np.tile(speech, 3)) > 0.9, file.warnings) == (True, [])


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), ("Dear diary", "no certificate in PEM form")])
def test_a_ca_file_that_cannot_be_used_names_the_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "ca").write_text(content)
    with pytest.raises(AudioError, match=cause):
        AudioFile("https://127.0.0.1/a.mp3", ca_file=tmp_path / "ca")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://admin:p@ss@camera:554/a?token=x", "rtsp://camera:554/..."),
        ("rtsp://camera/user=admin&password=x&channel=1", "rtsp://camera/..."),
        ("rtmp://[::1]:1935/live/key", "rtmp://[::1]:1935/..."),
        ("https://example.org?key=x", "https://example.org/..."),
        ("rtsp://admin:12/34@camera/a", "rtsp://..."),
        ("rtsp://admin:12#34@camera", "rtsp://..."),
        ("ws://localhost:9090", "ws://localhost:9090"),
    ],
)
def test_only_the_host_of_a_url_is_shown(url, shown):
    assert without_secrets(url) == shown


@pytest.mark.parametrize(
    "form",
    [
        "{}/secret/a.mp3",
        "{}/secret/a.m3u8?secret",
        "{}/secret/text",
        "{}/sec ret/secret é.m3u8",
        "{}secret/a.m3u8",
        " {}/secret",
        "x{}/secret",
    ],
)
def test_no_failure_shows_a_secret_even_in_its_traceback(form):
    with web_server({"/secret/text": b"Dear diary"}) as (url, _):
        url = form.format(url.replace("//", "//admin:secret@")).replace(f"{url.rpartition(':')[2]}secret", "x/secret")
        for source in url, Path(url):
            with pytest.raises(AudioError) as failure:
                AudioFile(source)
            assert "secret" not in "".join(traceback.format_exception(failure.value)).replace("_secret", "")
