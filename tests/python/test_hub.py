"""Which files are fetched, and where they go: huggingface_hub is the oracle for the cache."""

import json
import os

import huggingface_hub
import pytest
from checkpoint_probe import Probe
from hub_fixtures import NEEDED, REPO, TEXT, UNNEEDED, WEIGHTS, HubTests, files_in
from mock_hub import Reply

ADAPTER = "linear_spec_lora/adapter_model.safetensors"
NEMOTRON = {**NEEDED, "config.json": b'{"model_type": "nemotron_labs_diffusion"}'}
TOKENIZER_PARTS = {"tokenizer_config.json": b"{}", "vocab.json": b'{"c": 3}', "merges.txt": b"a b"}


def index_of(*shards):
    return json.dumps({"weight_map": {f"t{i}": shard for i, shard in enumerate(shards)}}).encode()


def layout(folder):
    paths = [path for part in ("blobs", "refs", "snapshots") for path in (folder / part).rglob("*")]
    return {p.relative_to(folder): p.readlink() if p.is_symlink() else p.is_dir() or p.read_bytes() for p in paths}


class TestSelection(HubTests):
    @pytest.mark.parametrize("mirror", [False, True])
    def test_only_needed_files_are_fetched(self, mirror):
        self.hub.mirror = mirror
        assert list(files_in(self.probe.locate(REPO, "files=config").folder)) == ["config.json"]
        assert files_in(self.probe.locate(REPO, "files=text").folder) == TEXT
        assert files_in(self.probe.locate(REPO).folder) == NEEDED
        assert not any(request.path.startswith("/api") for request in self.hub.requests)

    def test_only_shards_in_the_index_are_fetched(self):
        shards = {"a #1?.safetensors": b"a", "b.safetensors": b"b"}
        needed = {**TEXT, **shards, "model.safetensors.index.json": index_of(*shards, "b.safetensors")}
        self.hub.push(REPO, {**needed, **UNNEEDED, "old.safetensors": b"c"})
        assert files_in(self.probe.locate(REPO).folder) == needed

    def test_weights_under_other_names_are_found_by_listing(self):
        needed = {**TEXT, "weights.00.safetensors": b"a"}
        self.hub.push(REPO, {**needed, **UNNEEDED, "../up.safetensors": b"b", "lora/x.safetensors": b"c"})
        assert files_in(self.probe.locate(REPO).folder) == needed

    def test_subfolder_and_revision(self):
        commit = self.hub.push(REPO, {f"a/b/{name}": data for name, data in NEEDED.items()}, "refs/pr/1")
        folder = self.probe.locate(f"{REPO}/a/b/", "revision=refs/pr/1").folder
        assert folder == self.repo_cache / "snapshots" / commit / "a/b"
        assert files_in(folder) == NEEDED
        assert (self.repo_cache / "refs/refs/pr/1").read_text() == commit

    def test_progress_rises_and_ends_once(self):
        progress = self.probe.locate(REPO).progress
        total = sum(map(len, NEEDED.values()))
        assert progress == sorted(progress)
        assert len(set(progress)) > 2
        assert [step for step in progress if step[0] == step[1]] == [(total, total)]

    @pytest.mark.parametrize("mirror", [False, True])
    @pytest.mark.parametrize(
        ("files", "phrase"),
        [
            ({"README.md": b""}, "has no config.json"),
            (TEXT, "has no model.safetensors"),
            ({**TEXT, "pytorch_model.bin": b""}, "pickled weights ('pytorch_model.bin')"),
            ({"config.json": b"", "model.safetensors": WEIGHTS}, "has no tokenizer.json"),
            ({"config.json": b"", "model.safetensors": WEIGHTS, "vocab.json": b"{}"}, "merges.txt"),
            ({**TEXT, "model.safetensors.index.json": index_of("gone.safetensors")}, "'gone.safetensors'"),
            ({**TEXT, "model.safetensors.index.json": index_of("../x.safetensors")}, "not a path within"),
        ],
    )
    def test_unusable_repositories(self, files, phrase, mirror):
        self.hub.mirror = mirror
        self.hub.push(REPO, files)
        self.probe.locate(REPO).assert_refused(phrase)
        assert self.weight_ranges() == []

    @pytest.mark.parametrize(
        ("model", "extra", "base", "advice"),
        [
            ("q/m-GGUF", {}, ["maker/m"], "--model 'maker/m'"),
            ("q/m-GGUF", {"config.json": b"{}"}, "maker/m", "--model 'maker/m'"),
            ("q/m-GGUF/Q4/m.gguf", {}, None, "--model 'q/m'"),
            ("q/small", {}, None, "the original repository of 'q/small'"),
        ],
    )
    def test_gguf_repositories_point_to_their_source(self, model, extra, base, advice):
        self.hub.card = {"base_model": base}
        self.hub.push(model.removesuffix("/Q4/m.gguf"), {"Q4/m.gguf": b"GGUF", **extra})
        self.probe.locate(model).assert_refused("GGUF format", advice)

    @pytest.mark.parametrize("mirror", [False, True])
    def test_absent_repository_and_revision(self, mirror):
        self.hub.mirror = mirror
        self.probe.locate("org/typo").assert_refused("'org/typo'", "no such model", "HF_TOKEN")
        self.probe.locate(REPO, "revision=v9").assert_refused("no revision 'v9'")
        assert not self.cache.exists()

    def test_malformed_names_reach_no_server(self):
        self.probe.locate("./absent").assert_refused("'./absent'", "neither a folder")
        self.probe.locate(REPO, "revision=../x").assert_refused("'../x' is not a revision")
        assert self.hub.requests == []


class TestOptionalFiles(HubTests):
    def assert_cached(self, files):
        self.hub.requests.clear()
        assert files_in(self.probe.locate(REPO, env={"HF_HUB_OFFLINE": 1}).folder) == files
        assert files_in(self.probe.locate(REPO).folder) == files
        assert len(self.hub.requests) == 1

    @pytest.mark.parametrize("added", [{}, {"added_tokens.json": b'{"d": 4}'}])
    def test_parts_stand_in_for_tokenizer_json(self, added):
        needed = {"config.json": b"{}", "model.safetensors": b"w", **TOKENIZER_PARTS, **added}
        self.hub.push(REPO, needed)
        folder = self.probe.locate(REPO).folder
        self.assert_cached(needed)
        (folder / "merges.txt").unlink()
        self.probe.locate(REPO, env={"HF_HUB_OFFLINE": 1}).assert_refused("not fully cached")

    def test_what_a_model_does_not_read_is_not_asked_for(self):
        unread = ["vocab.json", "merges.txt", "added_tokens.json", ADAPTER]
        self.hub.push(REPO, {**NEEDED, **TOKENIZER_PARTS, **dict.fromkeys(unread, b"x")})
        assert files_in(self.probe.locate(REPO).folder) == {**NEEDED, "tokenizer_config.json": b"{}"}
        assert not any(request.path.endswith(tuple(unread)) for request in self.hub.requests)

    def test_the_tool_template_comes_with_the_text(self):
        template = {"additional_chat_templates/tool_use.jinja": b"tools"}
        self.hub.push(REPO, {**NEEDED, **template})
        assert files_in(self.probe.locate(REPO, "files=text").folder) == {**TEXT, **template}

    @pytest.mark.parametrize("adapter", [{}, {ADAPTER: b"lora"}])
    def test_the_draft_adapter_comes_with_the_weights(self, adapter):
        self.hub.push(REPO, {**NEMOTRON, **adapter})
        assert ADAPTER not in files_in(self.probe.locate(REPO, "files=text").folder)
        self.probe.locate(REPO)
        self.assert_cached({**NEMOTRON, **adapter})

    def test_a_cache_without_the_draft_adapter_gains_it(self):
        self.hub.push(REPO, {**NEMOTRON, ADAPTER: b"lora"})
        options = {"cache_dir": self.cache, "endpoint": self.hub.url, "token": False}
        huggingface_hub.snapshot_download(REPO, allow_patterns=list(NEMOTRON), **options)
        assert files_in(self.probe.locate(REPO).folder)[ADAPTER] == b"lora"


class TestCache(HubTests):
    def library_download(self, cache, **options):
        return huggingface_hub.snapshot_download(REPO, cache_dir=cache, endpoint=self.hub.url, token=False, **options)

    def test_layout_equals_the_librarys(self, tmp_path):
        self.probe.locate(REPO)
        self.library_download(tmp_path / "theirs", allow_patterns=list(NEEDED))
        assert layout(self.repo_cache) == layout(tmp_path / "theirs" / self.repo_cache.name)

    def test_the_library_reads_our_cache(self):
        folder = self.probe.locate(REPO).folder
        assert self.library_download(self.cache, local_files_only=True) == str(folder)
        absent = huggingface_hub.try_to_load_from_cache(REPO, "generation_config.json", self.cache)
        assert absent is huggingface_hub._CACHED_NO_EXIST
        assert huggingface_hub.scan_cache_dir(self.cache).warnings == []

    @pytest.mark.parametrize("filled_by", ["library", "us"])
    def test_a_cached_model_costs_at_most_one_request(self, filled_by):
        self.library_download(self.cache) if filled_by == "library" else self.probe.locate(REPO)
        self.hub.requests.clear()
        assert self.probe.locate(REPO, env={"HF_HUB_OFFLINE": "True"}).folder == self.snapshot
        assert self.probe.locate(REPO, f"revision={self.commit}").folder == self.snapshot
        assert self.hub.requests == []
        outcome = self.probe.locate(REPO)
        assert (outcome.folder, outcome.progress, len(self.hub.requests)) == (self.snapshot, [], 1)

    def test_a_new_commit_reuses_unchanged_blobs(self):
        self.probe.locate(REPO)
        changed = {**NEEDED, "config.json": b"{}"}
        self.hub.push(REPO, changed)
        assert files_in(self.probe.locate(REPO).folder) == changed
        assert self.weight_ranges() == [None]

    def test_force_download_repairs_a_file(self):
        (self.probe.locate(REPO).folder / "model.safetensors").write_bytes(bytes(len(WEIGHTS)))
        assert files_in(self.probe.locate(REPO, "force=1").folder) == NEEDED

    @pytest.mark.parametrize("fault", ["silent", "failing", "gone"])
    def test_the_cache_stands_in_for_the_hub(self, fault):
        self.probe.locate(REPO)
        self.hub.requests.clear()
        if fault == "silent":
            self.hub.spoil(lambda _: True, lambda _: self.hub.released.wait() and None)
        else:
            self.hub.spoil(lambda _: True, lambda _: Reply(503 if fault == "failing" else 401))
        outcome = self.probe.locate(REPO, env={"HF_HUB_ETAG_TIMEOUT": 1_500_000_000})
        assert outcome.folder == self.snapshot
        assert outcome.stderr.startswith("notice: using the cached copy")
        assert len(self.hub.requests) <= 1

    def test_a_broken_update_keeps_the_old_copy(self):
        self.probe.locate(REPO)
        self.hub.push(REPO, {**NEEDED, "model.safetensors": b"new"})
        self.hub.spoil(lambda request: request.at_storage, lambda _: Reply(403))
        assert self.probe.locate(REPO).folder == self.snapshot
        assert (self.repo_cache / "refs/main").read_text() == self.commit

    def test_offline_needs_every_file(self):
        self.probe.locate(REPO, "files=text")
        offline = {"HF_HUB_OFFLINE": 1}
        assert self.probe.locate(REPO, "files=text", env=offline).folder == self.snapshot
        self.probe.locate(REPO, env=offline).assert_refused("not fully cached", "HF_HUB_OFFLINE")
        self.probe.locate(REPO, "force=1", env=offline).assert_refused("--force-download")

    @pytest.mark.parametrize(
        ("env", "cache"),
        [
            ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
            ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
            ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c/"}, "c"),
        ],
    )
    def test_cache_variables(self, env, cache, tmp_path):
        folder = self.probe.locate(REPO, env=env).folder
        assert folder.parents[2] == tmp_path / cache
        assert files_in(folder) == NEEDED

    def test_without_symlinks(self):
        folder = self.probe.locate(REPO, env={"HF_HUB_DISABLE_SYMLINKS": 1}).folder
        assert files_in(folder) == NEEDED
        assert not any(path.is_symlink() for path in folder.iterdir())

    @pytest.mark.parametrize(
        ("name", "value"), [("HF_ENDPOINT", "hub"), ("HF_HUB_ETAG_TIMEOUT", "1s"), ("HF_TOKEN", "secret\r\nA: b")]
    )
    def test_malformed_variables(self, name, value):
        outcome = self.probe.locate(REPO, env={name: value})
        outcome.assert_refused(name)
        assert "secret" not in outcome.stderr


def test_the_published_hub(build_dir, tmp_path):
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    probe = Probe(build_dir, **{**os.environ, "HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": ""})
    ours = probe.locate(repo, "files=text").folder / "tokenizer.json"
    theirs = huggingface_hub.hf_hub_download(repo, "tokenizer.json", cache_dir=tmp_path / "theirs")
    assert os.readlink(ours) == os.readlink(theirs)
    assert ours.read_bytes() == (tmp_path / theirs).read_bytes()
