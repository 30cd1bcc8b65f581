"""Downloads over a bad connection, from a bad server, and onto a bad disk."""

import resource
import signal
import ssl
import subprocess
from dataclasses import replace

import filelock
import pytest
from hub_fixtures import NEEDED, REPO, WEIGHTS, WEIGHTS_ETAG, HubTests, files_in
from mock_hub import MockHub, Reply


def weights_download(request):
    return request.at_storage


def weights_metadata(request):
    return request.method == "HEAD" and request.path.endswith("/model.safetensors")


def with_header(name, value):
    return lambda reply: replace(reply, headers={**reply.headers, name: value})


class TestTransfers(HubTests):
    def leave_partial(self, data):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(data)

    def assert_completes(self, **options):
        assert files_in(self.probe.locate(REPO, **options).folder) == NEEDED
        assert not self.partial.exists()

    def assert_nothing_looks_whole(self):
        assert not (self.snapshot / "model.safetensors").exists()
        assert not self.partial.with_suffix("").exists()
        assert not (self.repo_cache / "refs/main").exists()

    def test_retries_resume_for_as_long_as_they_gain_ground(self):
        self.hub.spoil(weights_download, lambda reply: replace(reply, cut_at=1000), times=6)
        self.assert_completes()
        assert self.weight_ranges() == [None] + [f"bytes={n}000-" for n in range(1, 7)]

    def test_passing_errors_are_retried(self):
        self.hub.spoil(weights_metadata, lambda _: Reply(429, {"Retry-After": 1}))
        self.hub.spoil(weights_download, lambda _: Reply(503, body=b"busy"), times=2)
        self.assert_completes()

    def test_a_stall_is_retried(self):
        self.hub.spoil(weights_download, lambda reply: replace(reply, cut_at=1000, hold=self.hub.released))
        self.assert_completes(env={"HF_HUB_DOWNLOAD_TIMEOUT": 1})
        assert self.weight_ranges()[:2] == [None, "bytes=1000-"]

    def test_retries_end(self):
        self.hub.spoil(weights_download, lambda _: Reply(200, body=WEIGHTS, cut_at=1000), times=99)
        self.probe.locate(REPO).assert_refused("model.safetensors", "check the connection")
        assert len(self.weight_ranges()) == 5
        self.assert_nothing_looks_whole()

    def test_a_server_that_ignores_ranges(self):
        self.leave_partial(WEIGHTS[:1000])
        self.hub.spoil(weights_download, lambda _: Reply(200, body=WEIGHTS))
        self.assert_completes()
        assert self.weight_ranges() == ["bytes=1000-"]

    @pytest.mark.parametrize(
        ("left", "ranges"),
        [(WEIGHTS, []), (WEIGHTS + b"!", [None]), (bytes(1000), ["bytes=1000-", None])],
        ids=["whole", "too long", "damaged"],
    )
    def test_what_an_earlier_run_left(self, left, ranges):
        self.leave_partial(left)
        self.assert_completes()
        assert self.weight_ranges() == ranges

    def test_cancelling_keeps_the_partial_file(self):
        self.hub.spoil(weights_download, lambda reply: replace(reply, cut_at=5000, hold=self.hub.released))
        assert self.probe.locate(REPO, "cancel_at=5000").status == 130
        self.assert_nothing_looks_whole()
        assert self.partial.read_bytes() == WEIGHTS[:5000]
        self.assert_completes()
        assert self.weight_ranges() == [None, "bytes=5000-"]

    @pytest.mark.parametrize(
        ("matches", "change", "phrase"),
        [
            (weights_download, lambda _: Reply(200, body=bytes(len(WEIGHTS))), "wrong checksum"),
            (weights_download, lambda _: Reply(200, body=WEIGHTS + b"!"), "announced size"),
            (weights_download, lambda _: Reply(206, {"Content-Range": "bytes 7-8/9"}, b"ab"), "wanted range"),
            (weights_download, lambda _: Reply(302, {"Location": "/blobs/" + WEIGHTS_ETAG}), "without end"),
            (weights_download, lambda _: Reply(302, {"Location": "file:///dev/null"}), "unknown protocol"),
            (weights_metadata, with_header("X-Linked-Etag", "../../outside"), "ETag"),
            (weights_metadata, with_header("X-Linked-Size", "-1"), "size"),
            (weights_metadata, with_header("X-Linked-Size", 10**15), "of disk space"),
            (lambda _: True, lambda _: Reply(200, {"X-Repo-Commit": "../x"}, b'{"sha": "../x"}'), "the commit"),
            (lambda _: True, lambda _: Reply(200, body=b"<html>Log in to this network</html>"), "HF_ENDPOINT"),
        ],
    )
    def test_bad_answers(self, matches, change, phrase):
        self.hub.spoil(matches, change, times=99)
        self.probe.locate(REPO).assert_refused(phrase)
        self.assert_nothing_looks_whole()

    def test_a_disk_that_fills_up(self):
        def limit_file_size():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

        self.probe.locate(REPO, preexec_fn=limit_file_size).assert_refused("cannot write", self.partial.name)
        self.assert_nothing_looks_whole()
        self.assert_completes()
        assert self.weight_ranges() == [None, "bytes=5000-"]

    def test_a_cache_that_cannot_be_made(self, tmp_path):
        (tmp_path / "file").touch()
        self.probe.locate(REPO, env={"HF_HOME": tmp_path / "file"}).assert_refused("cannot write", "HF_HOME")

    def test_processes_share_one_download_and_the_librarys_lock(self):
        self.probe.locate(REPO, "files=text")
        with filelock.FileLock(self.cache / ".locks" / self.repo_cache.name / f"{WEIGHTS_ETAG}.lock"):
            processes = [self.probe.start("locate", REPO) for _ in range(3)]
            for process in processes:
                assert "waiting for another process" in process.stderr.readline()
            assert self.weight_ranges() == []
        for process in processes:
            assert files_in(self.probe.finish(process).folder) == NEEDED
        assert self.weight_ranges() == [None]


class TestAccess(HubTests):
    def test_a_gated_repository(self):
        self.hub.token = "hf_right"
        self.probe.locate(REPO).assert_refused("'org/model' is gated", "set HF_TOKEN")
        self.probe.locate(REPO, env={"HF_TOKEN": "hf_wrong"}).assert_refused("gated", "HF_TOKEN is valid")

    @pytest.mark.parametrize("in_file", [False, True])
    def test_the_token_goes_to_the_hub_alone(self, in_file):
        self.hub.token = "hf_right"
        self.cache.parent.mkdir(parents=True)
        (self.cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_right\r\n" if in_file else b"hf_stale")
        assert files_in(self.probe.locate(REPO, env={} if in_file else {"HF_TOKEN": "hf_right"}).folder) == NEEDED
        sent = {(request.at_storage, request.headers.get("Authorization")) for request in self.hub.requests}
        assert sent == {(False, "Bearer hf_right"), (True, None)}

    def test_certificates_are_checked_and_tls_is_never_dropped(self, tmp_path):
        key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
        command = ["openssl", "req", "-config", "/dev/null", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=a"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
        subprocess.run(command, check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        self.hub.close()
        self.hub = MockHub(tls)
        self.hub.push(REPO, NEEDED)
        self.probe.environment["HF_ENDPOINT"] = self.hub.url

        self.probe.locate(REPO).assert_refused("certificate")
        for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            assert self.probe.locate(REPO, "files=text", "force=1", env={name: certificate}).status == 0
        self.probe.locate(REPO, env={"SSL_CERT_FILE": certificate}).assert_refused("insecure")
